"""The explainers: when did an episode matter?"""
