//===- BindRelay.cpp - A job whose messages Python carries ----------------===//

#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Job/Relay.h"
#include "python/native/Bindings.h"

namespace suffuse::python {

using runtime::Relay;

/// From any thread of the runtime's, which knows only its own errors.
static void callBack(nb::handle function, auto... arguments) {
  nb::gil_scoped_acquire acquire;
  try {
    function(arguments...);
  } catch (const nb::python_error &error) {
    throw Error(nb::str(error.value()).c_str());
  }
}

namespace {
/// Like any job, what it points to is never destroyed.
class RelayHandle {
public:
  RelayHandle(int64_t rank, int64_t size, std::string name, nb::object openData,
              nb::object closeData) {
    auto made = std::make_unique<Relay>(
        rank,
        Relay::Carrier{std::move(name),
                       [open = openData.release()](int64_t channel) {
                         callBack(open, channel);
                       },
                       [close = closeData.release()] { callBack(close); }});
    relay = made.get();
    group = new runtime::ProcessGroup({rank, size}, std::move(made));
  }

  JobHandle join(double timeout) {
    group->join(runtime::Seconds(timeout));
    isJoined = true;
    return {group};
  }

  nb::object takeOrder(int64_t channel) {
    std::optional<Relay::Order> order = [&] {
      ReleasedGil released;
      return relay->takeOrder(channel);
    }();
    if (!order)
      return nb::none();
    constexpr std::array actions = {"send", "receive", "wait"};
    const auto &[action, transfer, peer, tag, bytes] = *order;
    nb::object memory = nb::steal(PyMemoryView_FromMemory(
        reinterpret_cast<char *>(bytes.data()), bytes.size(), PyBUF_WRITE));
    return nb::make_tuple(actions[static_cast<size_t>(action)], transfer, peer,
                          tag, memory);
  }

  void finish(int64_t transfer) { relay->finish(transfer); }

  nb::object takeLetter(int peer) {
    std::optional<runtime::Mailbox::Letter> letter = [&] {
      ReleasedGil released;
      return relay->takeLetter(peer);
    }();
    if (!letter)
      return nb::none();
    return nb::make_tuple(letter->tag,
                          nb::bytes(letter->text.data(), letter->text.size()));
  }

  void deliver(int peer, int tag, const nb::bytes &text) {
    relay->deliver({peer, tag, {text.c_str(), text.size()}});
  }

  void noteDeparture(int peer, std::optional<std::string> reason) {
    relay->noteDeparture({peer, std::move(reason)});
  }

  void stop() {
    if (isJoined)
      group->lose("this process has left its job");
    relay->stop();
  }

private:
  Relay *relay;
  runtime::ProcessGroup *group;
  bool isJoined = false;
};
} // namespace

void bindRelay(nb::module_ &module) {
  using WithoutGil = nb::call_guard<ReleasedGil>;
  nb::class_<RelayHandle>(module, "Relay")
      .def(nb::init<int64_t, int64_t, std::string, nb::object, nb::object>())
      .def("join", &RelayHandle::join, WithoutGil())
      .def("take_order", &RelayHandle::takeOrder)
      .def("finish", &RelayHandle::finish)
      .def("take_letter", &RelayHandle::takeLetter)
      .def("deliver", &RelayHandle::deliver)
      .def("note_departure", &RelayHandle::noteDeparture, nb::arg("peer"),
           nb::arg("reason").none())
      .def("stop", &RelayHandle::stop, WithoutGil());
}

} // namespace suffuse::python
