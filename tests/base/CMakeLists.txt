ddpnode_add_test(base SOURCES base.cpp LINK ddpnode::core)
