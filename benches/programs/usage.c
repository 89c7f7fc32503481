// What this process holds, according to glibc and /proc.
#include "bench.h"
#include <dirent.h>
#include <malloc.h>

struct usage usage(void)
{
    struct mallinfo2 heap = mallinfo2();
    struct usage used = {.heap = heap.uordblks + heap.hblkhd};
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *mappings = fopen("/proc/self/smaps", "r");
    require(descriptors && mappings, "cannot read /proc/self");
    for (struct dirent *entry; (entry = readdir(descriptors));)
        used.descriptors += entry->d_name[0] != '.';

    char line[4096];
    int is_segment = 0;
    while (fgets(line, sizeof line, mappings)) {
        unsigned long from, to, kib;
        if (sscanf(line, "%lx-%lx", &from, &to) == 2) {
            used.mappings++;
            is_segment = strstr(line, "/SYSV") != NULL;
        } else if (sscanf(line, "Rss: %lu", &kib) == 1) {
            used.resident += 1024 * kib;
        } else if (is_segment && sscanf(line, "Pss: %lu", &kib) == 1) {
            used.shared += 1024 * kib;
        }
    }
    closedir(descriptors);
    fclose(mappings);
    return used;
}
