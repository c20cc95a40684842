#include "scheduler/run/record_cache.h"

#include <algorithm>
#include <span>

#include "graph/base/digest.h"

namespace upflow {
namespace {

uint64_t HashOf(const Extents& key) { return DigestOf(std::as_bytes(std::span(key))).low; }

Findings BlankFindings(const Plan& plan) {
  Findings findings;
  findings.types.resize(plan.graph.values.size());
  findings.open_types.resize(plan.steps.size());
  findings.sizes.resize(plan.slots.size());
  findings.addresses.resize(plan.slots.size() + plan.steps.size());
  findings.kept.resize(plan.slots.size());
  findings.instances.resize(plan.steps.size());
  for (SlotId id = 0; id < std::ssize(plan.slots); ++id) {
    const std::shared_ptr<Storage>& constant = plan.slots[id].constant;
    if (constant == nullptr) continue;
    findings.addresses[id] = constant->data();
    findings.sizes[id] = constant->size();
  }
  return findings;
}

}  // namespace

Record* RecordCache::Find(const Extents& key) {
  const auto known = std::ranges::find(records_, key, &Record::key);
  if (known == records_.end()) return nullptr;
  known->has_recurred = true;
  records_.splice(records_.begin(), records_, known);
  return &*known;
}

Record& RecordCache::Add(const Extents& key, const std::vector<bool>& on_device) {
  const auto relative = std::ranges::find_if(
      records_, [&](const Record& record) { return record.family->routing.on_device == on_device; });
  const bool has_relative = relative != records_.end();
  // Outside the list until it is whole. The vectors of a victim are assigned to, which saves allocating them.
  std::list<Record> added;
  if (records_.size() == kCapacity) {
    added.splice(added.begin(), records_, ChooseVictim());
    evicted_[evictions_++ % evicted_.size()] = HashOf(added.front().key);
  } else {
    added.emplace_back();
  }
  Record& record = added.front();
  record.launch_lists.clear();
  if (has_relative) {
    static_cast<Findings&>(record) = static_cast<const Findings&>(*relative);
    record.family = relative->family;
  } else {
    static_cast<Findings&>(record) = BlankFindings(plan_);
    record.family = std::make_shared<RecordFamily>(RecordFamily{.routing = Routing(plan_, on_device)});
  }
  record.key = key;
  record.is_complete = false;
  record.has_recurred = evictions_ > 0 && std::ranges::count(evicted_, HashOf(key)) > 0;
  record.bounds = {};
  record.placed_for = 0;
  records_.splice(records_.begin(), added);
  return record;
}

std::list<Record>::iterator RecordCache::ChooseVictim() {
  const auto on_probation = static_cast<size_t>(std::ranges::count(records_, false, &Record::has_recurred));
  const bool takes_recurred = on_probation < kLeastOnProbation;
  return std::prev(std::ranges::find(records_.rbegin(), records_.rend(), takes_recurred, &Record::has_recurred).base());
}

}  // namespace upflow
