"""A runtime on Rivet agentOS: commands run in its virtual machine, inside the sandbox."""
