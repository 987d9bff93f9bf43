# The parts of include/ddpnode/train that need no LibTorch, so that the sanitizers reach them.
ddpnode_add_test(checkpoint_files SOURCES files.cpp faults.cpp LINK ddpnode::staging)
