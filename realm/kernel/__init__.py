"""The rules that hold for every driver: states, the gate, the lifecycle and clean-up."""
