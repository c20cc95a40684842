#pragma once

// Generated code has no outside symbols. For what is too rare to deserve vector code, such as float64 and huge angles,
// it calls the C library through this table, a lane at a time and in float64.

#include <cmath>

namespace upflow::cpu {

struct LibraryFunction {
  const char* op;
  double (*call)(double x, double y);
};

inline constexpr LibraryFunction kLibrary[] = {
    {"Acos", [](double x, double) { return std::acos(x); }},
    {"Acosh", [](double x, double) { return std::acosh(x); }},
    {"Asin", [](double x, double) { return std::asin(x); }},
    {"Asinh", [](double x, double) { return std::asinh(x); }},
    {"Atan", [](double x, double) { return std::atan(x); }},
    {"Atanh", [](double x, double) { return std::atanh(x); }},
    {"Cos", [](double x, double) { return std::cos(x); }},
    {"Cosh", [](double x, double) { return std::cosh(x); }},
    {"Erf", [](double x, double) { return std::erf(x); }},
    {"Exp", [](double x, double) { return std::exp(x); }},
    {"Log", [](double x, double) { return std::log(x); }},
    {"Pow", [](double x, double y) { return std::pow(x, y); }},
    {"Remainder", [](double x, double y) { return std::fmod(x, y); }},
    {"Sin", [](double x, double) { return std::sin(x); }},
    {"Sinh", [](double x, double) { return std::sinh(x); }},
    {"Tan", [](double x, double) { return std::tan(x); }},
    {"Tanh", [](double x, double) { return std::tanh(x); }},
};

}  // namespace upflow::cpu
