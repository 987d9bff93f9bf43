// Spares the command the time that MPI libraries spend on a fast network, where none is used.
#pragma once

namespace ddpnode::command {

/// Open MPI opens its libfabric driver in MPI_Init, and sleeps a second when it closes it unused. On a host without a
/// fast network this leaves such drivers out, unless the user has chosen drivers. Call it before MPI starts, and only
/// where no program is launched, since it changes the environment.
void skip_unused_network_drivers();

}  // namespace ddpnode::command
