repo:
  namespace: ddpnode
