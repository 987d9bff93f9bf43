ddpnode_add_test(base SOURCES base.cpp text.cpp LINK ddpnode::core)
