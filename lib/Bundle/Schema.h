//===- Schema.h - Between the bundle's schema and plain C++ ---------------===//

#ifndef SUFFUSE_LIB_BUNDLE_SCHEMA_H
#define SUFFUSE_LIB_BUNDLE_SCHEMA_H

#include "lib/Bundle/Bundle_generated.h"
#include "lib/Bundle/Sharding.h"

#include <memory>
#include <optional>
#include <string_view>

namespace suffuse {

std::unique_ptr<fb::MeshT> toSchema(const Mesh &mesh);
std::unique_ptr<fb::ShardingT> toSchema(const Sharding &sharding);
Mesh fromSchema(const fb::MeshT &mesh);
Sharding fromSchema(const fb::ShardingT &sharding);

/// In bytes.
int64_t getElementSize(fb::DType dtype);
/// "f32", "bf16", "f16", "f64", "i32", "i64" or "bool".
std::string_view getName(fb::DType dtype);

int64_t countElements(std::span<const int64_t> shape);
/// In elements.
std::vector<int64_t> getRowMajorStrides(std::span<const int64_t> shape);
/// The size of the part of `port` that `rank` holds.
int64_t getLocalBytes(const fb::PortT &port, const Mesh &mesh, int64_t rank);

/// The most steps that a call may take.
constexpr int64_t maxSteps = 1'000'000;

/// The rows of `table` in a call that asks for `steps`.
int64_t getRowCount(const fb::TableT &table, std::optional<int64_t> steps);
/// Throws unless a call of `bundle` may ask for `steps`.
void checkSteps(const fb::BundleT &bundle, std::optional<int64_t> steps);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_SCHEMA_H
