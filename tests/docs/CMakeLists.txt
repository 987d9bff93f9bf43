ddpnode_add_script_test(pages.py)
ddpnode_add_script_test(first_steps.sh)
