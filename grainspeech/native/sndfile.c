/* Decodes a block with libsndfile, to the samples that `audio/decode.py` gives. */
#include <stdio.h>

#include "native.h"

enum { READ_MODE = 0x10, TYPE_MASK = 0x0FFF0000, SUBTYPE_MASK = 0xFFFF, WAVE64 = 0x0B0000 }; /* sndfile.h */
enum { PCM_S8 = 1, PCM_16 = 2, PCM_32 = 4, PCM_U8 = 5, DOUBLE = 7 };
enum { AT_ONCE = 1 << 13 }; /* values */

typedef struct {
    const uint8_t *bytes;
    int64_t size, place;
} Memory;

static int64_t memory_size(Memory *file) { return file->size; }
static int64_t memory_tell(Memory *file) { return file->place; }

static int64_t memory_seek(int64_t offset, int whence, Memory *file) {
    offset += whence == SEEK_CUR ? file->place : whence == SEEK_END ? file->size : 0;
    return file->place = offset < 0 ? 0 : MIN(offset, file->size);
}

static int64_t memory_read(void *to, int64_t count, Memory *file) {
    count = MIN(count, file->size - file->place);
    memcpy(to, file->bytes + file->place, count);
    file->place += count;
    return count;
}

static int put_samples(const Sndfile *sndfile, void *sound, int subtype, const Target *target, const Wanted *wanted) {
    int is_int16 = subtype == PCM_16 || subtype == PCM_S8 || subtype == PCM_U8;
    int64_t channels = target->width, done = -wanted->start;
    float floats[AT_ONCE];
    int16_t shorts[AT_ONCE];
    /* After a seek, a lossy codec gives other samples than it does when it is read from the start. */
    if (wanted->start && subtype <= DOUBLE) {
        if (sndfile->seek(sound, wanted->start, SEEK_SET) != wanted->start) return 0;
        done = 0;
    }
    for (int64_t step; done < wanted->count; done += step) {
        step = MIN(done < 0 ? -done : wanted->count - done, AT_ONCE / channels);
        if ((is_int16 ? sndfile->read_short(sound, shorts, step) : sndfile->read_float(sound, floats, step)) != step)
            return 0;
        if (done < 0) continue;
        int64_t place = wanted->place + done * channels, count = step * channels;
        for (int64_t i = 0; !is_int16 && i < count; i++) { /* lossy codecs overshoot */
            float sample = floats[i] < -1 ? -1 : floats[i];
            floats[i] = sample > 1 ? 1 : sample;
        }
        put_raw(target, place, is_int16 ? (void *)shorts : floats, count, is_int16 ? INT16 : FLOAT32);
    }
    return 1;
}

int put_with_sndfile(const Sndfile *sndfile, const Target *target, const Wanted *wanted) {
    void *calls[] = {memory_size, memory_seek, memory_read, NULL, memory_tell};
    Memory file = {wanted->bytes, wanted->size, 0};
    SoundInfo info = {0};
    void *sound = sndfile->open_virtual ? sndfile->open_virtual(calls, READ_MODE, &info, &file) : NULL;
    if (!sound) return 0;
    int subtype = info.format & SUBTYPE_MASK;
    int may_be_floats = (info.format & TYPE_MASK) == WAVE64 && subtype == PCM_32; /* it cannot tell them apart */
    int is_good = info.channels == target->width && info.channels <= AT_ONCE && !may_be_floats &&
                  put_samples(sndfile, sound, subtype, target, wanted);
    sndfile->close(sound);
    return is_good;
}
