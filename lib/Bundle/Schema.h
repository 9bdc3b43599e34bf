//===- Schema.h - Between the bundle's schema and plain C++ ---------------===//

#ifndef SUFFUSE_LIB_BUNDLE_SCHEMA_H
#define SUFFUSE_LIB_BUNDLE_SCHEMA_H

#include "lib/Bundle/Bundle_generated.h"
#include "lib/Sharding/Sharding.h"
#include "lib/Support/Count.h"
#include "lib/Support/Limits.h"
#include "suffuse/Error.h"

#include <memory>
#include <optional>
#include <string_view>

namespace suffuse {

using InstructionList = std::vector<std::unique_ptr<fb::InstructionT>>;

std::unique_ptr<fb::MeshT> toSchema(const Mesh &mesh);
std::unique_ptr<fb::ShardingT> toSchema(const Sharding &sharding);
Mesh fromSchema(const fb::MeshT &mesh);
Sharding fromSchema(const fb::ShardingT &sharding);

/// In bytes.
int64_t getElementSize(fb::DType dtype);
/// Whether it is one of the three that keep a weight in 8 bits.
inline bool isQuantized(fb::DType dtype) { return dtype > fb::DType::Bool; }
/// Such as "f32", "bf16", "i64", "bool" or "f8e4m3".
std::string_view getName(fb::DType dtype);
/// As in the report: "halo_exchange", "all_reduce" and so on.
std::string_view getName(fb::ExchangeKind kind);
std::optional<fb::ExchangeKind> findExchangeKind(std::string_view name);

/// In elements.
std::vector<int64_t> getRowMajorStrides(std::span<const int64_t> shape);
/// The bytes from a buffer's first element to the end of its last.
int64_t getSpanBytes(const fb::BufferT &buffer);
/// Whether `buffer` has no gaps, with its dimensions in memory in `order`.
bool isDense(const fb::BufferT &buffer, const std::vector<int64_t> &order);
/// The size of the part of `port` that `rank` holds.
int64_t getLocalBytes(const fb::PortT &port, const Mesh &mesh, int64_t rank);

/// The rows of `table` in a call that asks for `steps`.
int64_t getRowCount(const fb::StepTableT &table, std::optional<int64_t> steps);
/// Throws unless a call of `bundle` may ask for `steps`.
void checkSteps(const fb::BundleT &bundle, std::optional<int64_t> steps);

/// Calls `visitor` with the `fb::LaunchT`, `fb::CopyT`, ... of `instruction`.
template <typename Visitor>
decltype(auto) visitAction(const fb::InstructionT &instruction,
                           Visitor &&visitor) {
  const fb::ActionUnion &action = instruction.action;
  switch (action.value ? action.type : fb::Action::NONE) {
  case fb::Action::Launch:
    return visitor(*action.AsLaunch());
  case fb::Action::LibraryCall:
    return visitor(*action.AsLibraryCall());
  case fb::Action::Copy:
    return visitor(*action.AsCopy());
  case fb::Action::Start:
    return visitor(*action.AsStart());
  case fb::Action::Wait:
    return visitor(*action.AsWait());
  case fb::Action::FillTable:
    return visitor(*action.AsFillTable());
  case fb::Action::FirstRows:
    return visitor(*action.AsFirstRows());
  case fb::Action::Loop:
    return visitor(*action.AsLoop());
  case fb::Action::If:
    return visitor(*action.AsIf());
  case fb::Action::PutRows:
    return visitor(*action.AsPutRows());
  case fb::Action::Check:
    return visitor(*action.AsCheck());
  case fb::Action::Preview:
    return visitor(*action.AsPreview());
  case fb::Action::NONE:
    break;
  }
  throw Error("an instruction is of an unknown kind");
}

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_SCHEMA_H
