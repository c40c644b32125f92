# For `ray up`. Terraform fills in the placeholders: tofu output -raw launcher > aws.yaml
cluster_name: ${name}
auth_mode: token
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: ${region}
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: ${cpu_image}
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536", "--env AWS_DEFAULT_REGION=${region}"]

head_node_type: head
available_node_types:
  # On demand, as the cluster ends with its head. It holds the drivers, and takes no tasks.
  head:
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: ${machine_image}
      IamInstanceProfile: {Name: "${name}-head"}
      SecurityGroupIds: ["${security_group}"]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  # Spot, as every stage of a fit survives the loss of a node.
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config: &worker
      <<: *node
      InstanceType: m7i.4xlarge
      IamInstanceProfile: {Name: "${name}-worker"}
      InstanceMarketOptions: {MarketType: spot}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_image: ${cuda_image}
    node_config:
      <<: *worker
      InstanceType: g6.2xlarge

# The secret that callers of the model send.
file_mounts:
  ~/.pnn-token: ~/.pnn-token

initialization_commands:
  - aws ecr get-login-password --region ${region} | docker login --username AWS --password-stdin ${image_host}

# Empty, as Ray's defaults would install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard is on the head's loopback, so `ray dashboard` and its SSH tunnel are the only way to it.
head_start_ray_commands:
  - ray stop
  - >-
    PNN_TOKEN=$(cat ~/.pnn-token) ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - PNN_TOKEN=$(cat ~/.pnn-token) ray start --address=$RAY_HEAD_IP:6379
