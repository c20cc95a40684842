#include "scheduler/memory/sequence.h"

#include <algorithm>

#include "scheduler/memory/buffer.h"

namespace upflow {

struct Sequence::Node {
  std::shared_ptr<const Node> left;
  std::shared_ptr<const Buffer> item;
  std::shared_ptr<const Node> right;
  size_t size;
};

namespace {

using Tree = std::shared_ptr<const Sequence::Node>;
using Item = std::shared_ptr<const Buffer>;

// The only integers for which one rotation restores the balance after any insertion or deletion.
constexpr size_t kMostSkew = 3;
constexpr size_t kSingleRotationSkew = 2;

size_t CountIn(const Tree& tree) { return tree != nullptr ? tree->size : 0; }
size_t WeightOf(const Tree& tree) { return CountIn(tree) + 1; }

Tree Join(const Tree& left, const Item& item, const Tree& right) {
  return std::make_shared<const Sequence::Node>(Sequence::Node{left, item, right, CountIn(left) + 1 + CountIn(right)});
}

// For sides that were in balance before one of them gained or lost an item.
Tree Rebalance(const Tree& left, const Item& item, const Tree& right) {
  if (WeightOf(right) > kMostSkew * WeightOf(left)) {
    const Tree& inner = right->left;
    if (WeightOf(inner) < kSingleRotationSkew * WeightOf(right->right)) {
      return Join(Join(left, item, inner), right->item, right->right);
    }
    return Join(Join(left, item, inner->left), inner->item, Join(inner->right, right->item, right->right));
  }
  if (WeightOf(left) > kMostSkew * WeightOf(right)) {
    const Tree& inner = left->right;
    if (WeightOf(inner) < kSingleRotationSkew * WeightOf(left->left)) {
      return Join(left->left, left->item, Join(inner, item, right));
    }
    return Join(Join(left->left, left->item, inner->left), inner->item, Join(inner->right, item, right));
  }
  return Join(left, item, right);
}

Tree Build(std::span<const Buffer> items) {
  if (items.empty()) return nullptr;
  const size_t middle = items.size() / 2;
  return Join(Build(items.first(middle)), std::make_shared<const Buffer>(items[middle]),
              Build(items.subspan(middle + 1)));
}

const Item& Find(const Tree& tree, size_t position) {
  const size_t before = CountIn(tree->left);
  if (position == before) return tree->item;
  return position < before ? Find(tree->left, position) : Find(tree->right, position - before - 1);
}

Tree Insert(const Tree& tree, size_t position, const Item& item) {
  if (tree == nullptr) return Join(nullptr, item, nullptr);
  const size_t before = CountIn(tree->left);
  if (position <= before) return Rebalance(Insert(tree->left, position, item), tree->item, tree->right);
  return Rebalance(tree->left, tree->item, Insert(tree->right, position - before - 1, item));
}

Tree Erase(const Tree& tree, size_t position) {
  const size_t before = CountIn(tree->left);
  if (position < before) return Rebalance(Erase(tree->left, position), tree->item, tree->right);
  if (position > before) return Rebalance(tree->left, tree->item, Erase(tree->right, position - before - 1));
  return tree->right == nullptr ? tree->left : Rebalance(tree->left, Find(tree->right, 0), Erase(tree->right, 0));
}

void AppendTo(std::vector<Buffer>& items, const Tree& tree) {
  if (tree == nullptr) return;
  AppendTo(items, tree->left);
  items.push_back(*tree->item);
  AppendTo(items, tree->right);
}

int DepthOf(const Tree& tree) { return tree != nullptr ? 1 + std::max(DepthOf(tree->left), DepthOf(tree->right)) : 0; }

}  // namespace

Sequence::Sequence(std::span<const Buffer> items) : root_(Build(items)) {}

size_t Sequence::size() const { return CountIn(root_); }

const Buffer& Sequence::operator[](size_t position) const { return *Find(root_, position); }

std::vector<Buffer> Sequence::ToVector() const {
  std::vector<Buffer> items;
  items.reserve(size());
  AppendTo(items, root_);
  return items;
}

Sequence Sequence::Inserted(size_t position, const Buffer& item) const {
  return Sequence(Insert(root_, position, std::make_shared<const Buffer>(item)));
}

Sequence Sequence::Erased(size_t position) const { return Sequence(Erase(root_, position)); }

int Sequence::Depth() const { return DepthOf(root_); }

}  // namespace upflow
