"""The bundle behind HTTP. Only `application` and `deployments` know Ray Serve."""
