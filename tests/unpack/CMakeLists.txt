ddpnode_add_test(unpack SOURCES unpack.cpp LINK ddpnode::staging)
ddpnode_add_script_test(sources.py)
ddpnode_add_script_test(parts.py)
ddpnode_add_script_test(endings.py)
