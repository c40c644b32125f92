# A cluster for fits. Terraform fills in the placeholders: tofu output -raw raycluster | kubectl apply -f -
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: fit, namespace: pnn}
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300}
  # On demand, as the cluster ends with its head. It holds the drivers, and takes no tasks.
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        serviceAccountName: fit
        nodeSelector: {eks.amazonaws.com/capacityType: ON_DEMAND}
        containers:
          - name: ray
            image: ${cpu_image}
            resources:
              limits: {cpu: "2", memory: 8Gi}
  # Spot, as every stage of a fit survives the loss of a node.
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 16
      template:
        spec:
          serviceAccountName: fit
          nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
          containers:
            - name: ray
              image: ${cpu_image}
              resources:
                limits: {cpu: "14", memory: 52Gi}
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8
      template:
        spec:
          serviceAccountName: fit
          nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: ${cuda_image}
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
