"""Finds a matrix's largest eigenvalue. The whole loop, stop test included, is one native call."""

import numpy as np

import hostjit

PROGRAM = """
func @largest_eigenvalue(%a: f64[N, N], %tolerance: f64) -> (f64, i64) {
  %start = full(1.0) : f64[N]
  %v, %value, %change, %steps = while carry(%v = %start, %value = 0.0, %change = inf, %steps = 0) {
    %unsettled = gt(%change, %tolerance)
    cond %unsettled
  } do {
    %product = matmul(%a, %v)
    %square = matmul(%product, %product)
    %length = sqrt(%square)
    %next = div(%product, %length)
    %estimate = item(%length)
    %difference = sub(%estimate, %value)
    %distance = abs(%difference)
    %count = add(%steps, 1)
    yield %next, %estimate, %distance, %count
  }
  return %value, %steps
}
"""

largest_eigenvalue = hostjit.compile(PROGRAM)
for size in (4, 100):
    factor = np.random.default_rng(0).random((size, size))
    matrix = factor @ factor.T
    value, steps = largest_eigenvalue(matrix, 1e-10)
    expected = np.linalg.eigvalsh(matrix)[-1]
    print(f"{size} x {size}: {value:.8f} after {steps} steps; NumPy gives {expected:.8f}")
    np.testing.assert_allclose(value, expected)
