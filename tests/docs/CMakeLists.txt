ddpnode_add_script_test(pages.py)
