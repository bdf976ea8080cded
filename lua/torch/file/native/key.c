#include "torch/file/native/key.h"

#include "file/system.h"
#include "file/tempfile.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A failure here shows when the file is made. */
static void make_folders_of(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

/* Never replaces a key that another process has just made. Network file systems lack the first
 * way to do that, and some others the second. */
static bool publish(const char *temporary, const char *path) {
    return renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) == 0 ||
           link(temporary, path) == 0 || errno == EEXIST;
}

static rk_status create_key(const char *path) {
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s-XXXXXX", path) >= PATH_MAX)
        return rk_fail(RK_ERROR_FILE, "its name is too long");
    make_folders_of(temporary);
    const int descriptor = mkostemp(temporary, O_CLOEXEC); /* for its owner alone */
    if (descriptor < 0) return rk_fail_with_errno("");
    unsigned char key[TORCH_KEY_SIZE];
    crypto_generichash_keygen(key);
    errno = ENOSPC; /* for a short write, which sets none */
    const bool is_made = write(descriptor, key, sizeof key) == sizeof key &&
                         fsync(descriptor) == 0 && publish(temporary, path);
    const rk_status status = is_made ? rk_sync_folder_of(path) : rk_fail_with_errno("");
    close(descriptor);
    unlink(temporary);
    return status;
}

static rk_status read_key(unsigned char *key, int descriptor) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return rk_fail_with_errno("");
    if (info.st_uid != geteuid()) return rk_fail(RK_ERROR_FILE, "it belongs to another user");
    if (info.st_mode & (S_IRWXG | S_IRWXO))
        return rk_fail(RK_ERROR_FILE, "it is open to other users; give it the mode 600");
    if (info.st_size != TORCH_KEY_SIZE || read(descriptor, key, TORCH_KEY_SIZE) != TORCH_KEY_SIZE)
        return rk_fail(RK_ERROR_FILE, "it is damaged; remove it");
    return RK_OK;
}

rk_status torch_user_key(unsigned char *key, const char *path, bool creates) {
    if (creates && access(path, F_OK) != 0) RK_TRY(create_key(path));
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return rk_fail_with_errno("");
    const rk_status status = read_key(key, descriptor);
    close(descriptor);
    return status;
}

static unsigned char process_key[TORCH_KEY_SIZE];

static void draw_process_key(void) {
    crypto_generichash_keygen(process_key);
}

const unsigned char *torch_process_key(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_process_key);
    return process_key;
}
