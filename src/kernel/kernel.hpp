// The kernel IR.
#pragma once
