# No role can write to registry/: a promotion takes a person's own credentials.
locals {
  bucket = aws_s3_bucket.main.arn
  ec2    = "arn:aws:ec2:${var.region}:${local.account}"

  serving = [
    # For the whole bucket, or else S3 answers 403 in place of 404 for a file that is not there.
    { Action = ["s3:ListBucket"], Resource = [local.bucket] },
    { Action = ["s3:GetObject"], Resource = ["${local.bucket}/registry/*"] },
    { Action = ["kms:Decrypt"], Resource = [aws_kms_key.main.arn] },
  ]
  fitting = concat(local.serving, [
    { Action = ["s3:GetObject"], Resource = [for folder in ["data", "specs", "runs"] : "${local.bucket}/${folder}/*"] },
    { Action = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"], Resource = ["${local.bucket}/runs/*"] },
    { Action = ["kms:GenerateDataKey"], Resource = [aws_kms_key.main.arn] },
  ])
  pulling = [
    { Action = ["ecr:GetAuthorizationToken"], Resource = ["*"] },
    { Action = ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], Resource = [aws_ecr_repository.main.arn] },
  ]
  # The autoscaler can start nodes of this cluster, in its own network, and can touch no others.
  scaling = [
    { Action = ["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"], Resource = ["*"] },
    {
      Action = ["ec2:RunInstances"]
      Resource = concat(
        aws_subnet.nodes[*].arn,
        [aws_security_group.nodes.arn, "arn:aws:ec2:${var.region}::image/*"],
        [for kind in ["key-pair", "network-interface", "spot-instances-request", "volume"] : "${local.ec2}:${kind}/*"],
      )
    },
    {
      Action    = ["ec2:RunInstances"]
      Resource  = ["${local.ec2}:instance/*"]
      Condition = { StringEquals = { "aws:RequestTag/ray-cluster-name" = var.name } }
    },
    {
      Action    = ["ec2:CreateTags"]
      Resource  = ["${local.ec2}:instance/*"]
      Condition = { StringEquals = { "ec2:CreateAction" = "RunInstances" } }
    },
    {
      Action    = ["ec2:CreateTags", "ec2:TerminateInstances"]
      Resource  = ["${local.ec2}:instance/*"]
      Condition = { StringEquals = { "aws:ResourceTag/ray-cluster-name" = var.name } }
    },
    { Action = ["iam:PassRole"], Resource = ["arn:aws:iam::${local.account}:role/${var.name}-worker"] },
    {
      Action    = ["iam:CreateServiceLinkedRole"]
      Resource  = ["arn:aws:iam::${local.account}:role/aws-service-role/spot.amazonaws.com/*"]
      Condition = { StringEquals = { "iam:AWSServiceName" = "spot.amazonaws.com" } }
    },
  ]

  statements = {
    head   = concat(local.fitting, local.pulling, local.scaling)
    worker = concat(local.fitting, local.pulling)
    fit    = local.fitting
    serve  = local.serving
  }
  node_roles = toset(["head", "worker"])
  pod_roles  = toset(var.eks_cluster == null ? [] : ["fit", "serve"])
}

resource "aws_iam_role" "main" {
  for_each = setunion(local.node_roles, local.pod_roles)
  name     = "${var.name}-${each.key}"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = ["sts:AssumeRole", "sts:TagSession"]
      Principal = { Service = contains(local.node_roles, each.key) ? "ec2.amazonaws.com" : "pods.eks.amazonaws.com" }
    }]
  })
}

resource "aws_iam_role_policy" "main" {
  for_each = aws_iam_role.main
  role     = each.value.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.statements[each.key] : merge({ Effect = "Allow" }, statement)]
  })
}

resource "aws_iam_instance_profile" "main" {
  for_each = local.node_roles
  name     = "${var.name}-${each.key}"
  role     = aws_iam_role.main[each.key].name
}

resource "aws_eks_pod_identity_association" "main" {
  for_each        = local.pod_roles
  cluster_name    = var.eks_cluster
  namespace       = "pnn"
  service_account = each.key
  role_arn        = aws_iam_role.main[each.key].arn
}
