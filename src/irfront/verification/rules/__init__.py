"""`verify_rule`: varies example graphs at random, and checks a rule on each variant."""
