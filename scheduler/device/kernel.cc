#include "scheduler/device/kernel.h"

namespace upflow {

Result<KernelPtr> KernelTable::FindOrMake(const Digest& key, const std::function<Result<KernelPtr>()>& make) {
  std::unique_lock lock(mutex_);
  made_.wait(lock, [&] { return !entries_[key].being_made; });
  if (KernelPtr kernel = entries_[key].kernel.lock()) return kernel;
  entries_[key].being_made = true;
  lock.unlock();

  Result<KernelPtr> kernel = Guarded(make);

  lock.lock();
  entries_[key] = {.kernel = kernel.ok() ? *kernel : nullptr};
  made_.notify_all();
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& item) { return !item.second.being_made && item.second.kernel.expired(); });
    sweep_at_ += entries_.size();
  }
  return kernel;
}

Result<std::shared_ptr<Storage>> ByteSink::Fill(const std::function<ufb_error*(const ufb_byte_sink*)>& function) {
  const auto reserve = [](void* context, size_t size) -> void* {
    auto& self = *static_cast<ByteSink*>(context);
    self.reserved_ = Guarded([&] { return self.reserve_(size); });
    return self.reserved_->ok() ? (**self.reserved_)->data() : nullptr;
  };
  const ufb_byte_sink sink{.struct_size = sizeof(ufb_byte_sink), .context = this, .reserve = reserve};
  const Status status = Check(function(&sink));
  if (reserved_ && !reserved_->ok()) return reserved_->status();
  UF_RETURN_IF_ERROR(status);
  return reserved_ ? *reserved_ : reserve_(0);
}

}  // namespace upflow
