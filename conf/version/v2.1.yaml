# @package _global_
# The post's first version: the defaults, unchanged.
