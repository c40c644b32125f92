"""The models of each option's expected reward, one to a file behind `base.RewardModel`, and their `stack`."""
