# What the RayCluster, the RayJob and the RayService share. Terraform ties the two accounts to their AWS roles.
apiVersion: v1
kind: Namespace
metadata:
  name: pnn
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fit, namespace: pnn}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: serve, namespace: pnn}
---
# Ray's ports are open to this namespace and to KubeRay's operator. Other pods can reach only the model.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ray, namespace: pnn}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kuberay}
    - from:
        - namespaceSelector: {}
      ports:
        - port: 8000
