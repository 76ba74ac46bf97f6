"""The GPU template: every operator as one blocked matrix product."""
