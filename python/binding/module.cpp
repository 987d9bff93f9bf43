// ddpnode._core. The package has the documentation.
#include <ddpnode/detail/base/exit_code.hpp>
#include <ddpnode/detail/report/keeper_pipe.hpp>

#include "bind_background.hpp"
#include "bind_files.hpp"
#include "bind_job.hpp"
#include "bind_sampler.hpp"
#include "bind_saving.hpp"
#include "bind_staging.hpp"

namespace ddpnode::detail {

void bind_process(nb::module_& module) {
  module.def("next_record", []() -> nb::object {
    std::optional<Records::Record> record;
    {
      const WithoutGil released;
      record = Records::instance().next();
    }
    if (!record) return nb::none();
    return nb::make_tuple(log_level_names[static_cast<std::size_t>(record->first)].data(),
                          message_to_python(printable(record->second)));
  });
  module.def("log", [](const std::string& level, const nb::bytes& message) {
    const auto index = std::ranges::find(log_level_names, level) - log_level_names.begin();
    Records::log().write(static_cast<LogLevel>(index), view_of(message));
  });
  module.def(
      "close_records",
      [] {
        Records::instance().flush(StandardError::exit_timeout);
        Records::instance().close();
      },
      nb::call_guard<WithoutGil>());

  module.def("keeper_pipe", keeper_pipe);
  module.attr("STACK_SIGNAL") = stack_signal;
  module.def("forbid_exit_code_0", [] { forbid_exit_code_0(); });  // Python's exit handlers cannot change the code
}

}  // namespace ddpnode::detail

NB_MODULE(_core, module) {  // NOLINT: the macro's code is nanobind's
  using namespace ddpnode::detail;
  nb::set_leak_warnings(false);  // a job lasts as long as its process
  nb::register_exception_translator(translate_error);
  module.attr("__version__") = DDPNODE_VERSION;
  bind_process(module);
  bind_arguments(module);
  bind_files(module);
  bind_job(module);
  bind_staging(module);
  bind_background(module);
  bind_sampler(module);
  bind_outbox(module);
  bind_checkpoints(module);
}
