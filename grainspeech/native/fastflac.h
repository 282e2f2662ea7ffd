/* fastflac is FLAC (RFC 9639) that keeps to fixed predictors, and to partitions whose residuals all have one width.
 * Decoding it is then shifts and running sums. See docs/format.md. */
#pragma once
#include "native.h"

enum { FRAME = 1024, PARTITION = 32 }; /* samples */
enum { STREAM_HEADER = 42 }; /* bytes: the marker and STREAMINFO */
enum { MOST_CHANNELS = 8, MOST_ORDER = 4 };
enum { SYNC = 0xFFF8, SIZE_IS_FRAME = 10, SIZE_FOLLOWS = 7, LEFT_AND_SIDE = 8 }; /* in a frame's header */
enum { FIXED = 8, ESCAPE = 15 }; /* in a subframe's and a partition's */

INLINE int depth_code(int bits) { return bits == 16 ? 4 : 6; }
