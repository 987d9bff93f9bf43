ddpnode_add_script_test(first_steps.sh)
ddpnode_add_script_test(mistakes.sh)
