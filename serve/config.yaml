# For `serve deploy`. Terraform fills in the placeholder: tofu output -raw serve_config > serve.yaml
# The cluster's nodes need the callers' secret in PNN_TOKEN, unless `behind_gateway: true` is among the args.
proxy_location: EveryNode
http_options: {host: 0.0.0.0, port: 8000}
logging_config: {enable_access_log: false}
applications:
  - name: pnn
    import_path: pnn_dist.serving.application:build
    args:
      source: s3://${bucket}/registry
      gpu: true  # only a model with text or images asks for one
      policy: {least: 2, most: 16}
      encoders: {least: 1, most: 8}
