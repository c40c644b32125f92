# Fits the spec at specs/fit.yaml in the bucket, on the cluster of cluster/kuberay.yaml.
# Terraform fills in the placeholder: tofu output -raw rayjob | kubectl create -f -
apiVersion: ray.io/v1
kind: RayJob
metadata: {generateName: fit-, namespace: pnn}
spec:
  clusterSelector: {ray.io/cluster: fit}
  entrypoint: pnn fit --config s3://${bucket}/specs/fit.yaml --address auto
  activeDeadlineSeconds: 86400
