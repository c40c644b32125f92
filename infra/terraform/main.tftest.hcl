# `tofu test` applies all of it to a stand-in for AWS, which keeps the provider's schemas and checks.
mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }
  mock_data "aws_availability_zones" {
    defaults = { names = ["a", "b", "c", "d"] }
  }
  mock_resource "aws_s3_bucket" {
    defaults = { arn = "arn:aws:s3:::bucket" }
  }
  mock_resource "aws_kms_key" {
    defaults = { arn = "arn:aws:kms:us-west-2:111122223333:key/1" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/role" }
  }
  mock_resource "aws_ecr_repository" {
    defaults = { repository_url = "images.example/pnn" }
  }
}

variables {
  admin_cidrs = ["203.0.113.7/32"]
  eks_cluster = "main"
}

run "applies" {
  assert {
    condition = alltrue([
      for node in values(yamldecode(output.launcher).available_node_types) :
      contains([for profile in aws_iam_instance_profile.main : profile.name], node.node_config.IamInstanceProfile.Name)
    ])
    error_message = "The launcher names an instance profile that is not made."
  }
  assert {
    condition = alltrue(flatten([
      for role in aws_iam_role_policy.main : [
        for statement in jsondecode(role.policy).Statement : statement.Resource == ["arn:aws:s3:::bucket/runs/*"]
        if contains(statement.Action, "s3:PutObject") || contains(statement.Action, "s3:DeleteObject")
      ]
    ]))
    error_message = "A role can write outside runs/."
  }
  assert {
    condition = toset(flatten(jsondecode(aws_iam_role_policy.main["serve"].policy).Statement[*].Action)) == toset([
      "s3:ListBucket", "s3:GetObject", "kms:Decrypt"
    ])
    error_message = "The server can do more than read."
  }
  assert {
    condition = alltrue([
      for rule in aws_security_group.nodes.ingress :
      rule.self == true || (rule.from_port == rule.to_port && contains([22, 8000], rule.to_port))
    ])
    error_message = "One of Ray's own ports is open beyond its nodes."
  }
}

run "refuses_ssh_from_everywhere" {
  command = plan
  variables {
    admin_cidrs = ["0.0.0.0/0"]
  }
  expect_failures = [var.admin_cidrs]
}
