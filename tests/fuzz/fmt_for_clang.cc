// GCC and Clang mangle this one function differently, so Clang's code does not find it in Debian's libfmt.

#include <fmt/format.h>

template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
