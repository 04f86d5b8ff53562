// The math functions, for f32 and f64. Their special cases are those of C.
#pragma once

#include "jit/common/math/real.hpp"

namespace hostjit::jit::math {

// exponentials.cpp
Real exp(Real x);
Real exp(Wide x);
Real exp_of_non_positive(Real x);
Real expm1(Real x);
Real tanh(Real x);
Real sigmoid(Real x);
Real erf(Real x);
Real gelu(Real x);
Real approximate_gelu(Real x);

// logarithms.cpp
Real log(Real x);
Real log1p(Real x);
Real pow(Real x, Real y);

// angles.cpp
Real sine(Real x, bool cosine);
Real atan2(Real y, Real x);

// remainder.cpp
Real fmod(Real x, Real y);

}  // namespace hostjit::jit::math
