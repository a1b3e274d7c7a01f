# In this edition, small models had no settings of their own.
train: {}
