# The model on a cluster of its own. Terraform fills in the placeholders: tofu output -raw rayservice | kubectl apply -f -
apiVersion: ray.io/v1
kind: RayService
metadata: {name: pnn, namespace: pnn}
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: pnn
        import_path: pnn_dist.serving.application:build
        args:
          source: s3://${bucket}/registry
          gpu: true
          policy: {least: 2, most: 16}
          encoders: {least: 1, most: 8}
  # All on demand: a node that is taken away fails the requests that it holds.
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: serve
          nodeSelector: &on-demand {eks.amazonaws.com/capacityType: ON_DEMAND}
          containers:
            - name: ray
              image: ${cpu_image}
              envFrom: &token
                - secretRef: {name: pnn-token}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        template:
          spec:
            serviceAccountName: serve
            nodeSelector: *on-demand
            containers:
              - name: ray
                image: ${cpu_image}
                envFrom: *token
                resources:
                  limits: {cpu: "3", memory: 8Gi}
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 4
        template:
          spec:
            serviceAccountName: serve
            nodeSelector: *on-demand
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: ${cuda_image}
                envFrom: *token
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
