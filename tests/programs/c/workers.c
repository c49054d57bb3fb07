// Starts a program with only the variables listed, in the way named, and exits with its status.
// Usage: workers WAY PROGRAM ARGUMENT [NAME=VALUE...]
#include "gpu.h"

#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <sys/wait.h>

static pid_t vfork_and_exec(char **words, char **variables) {
  pid_t child = vfork();
  if (!child) execve(words[0], words, variables), _exit(98);
  return child;
}

static char **spawned_words, **spawned_variables;

static void *spawn_by_name(void *child) {
  return posix_spawnp(child, spawned_words[0], NULL, NULL, spawned_words, spawned_variables), NULL;
}

static int status_of(int status) { return WIFEXITED(status) ? WEXITSTATUS(status) : 99; }

int main(int count, char **arguments) {
  if (count < 4) return 2;
  char *way = arguments[1], *program = arguments[2], **variables = arguments + 4;
  // More arguments than fit in registers.
#define WORDS program, arguments[3], "0", "3", "4", "5", "6", "7", "8", NULL
  char *words[] = {WORDS}, command[4096];
  snprintf(command, sizeof command, "%s %s", program, arguments[3]);

  pid_t child = 0;
  int status;
  if (IS(way, "posix_spawn")) posix_spawn(&child, program, NULL, NULL, words, variables);
  if (IS(way, "posix_spawnp")) posix_spawnp(&child, program, NULL, NULL, words, variables);
  if (IS(way, "vfork")) child = vfork_and_exec(words, variables);
  if (IS(way, "small stack")) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, 16 << 10);
    spawned_words = words, spawned_variables = variables;
    REQUIRE(!pthread_create(&thread, &attributes, spawn_by_name, &child) && !pthread_join(thread, NULL));
  }
  if (IS(way, "from its folder")) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions), posix_spawn_file_actions_addchdir_np(&actions, "/");
    posix_spawn(&child, program + 1, &actions, NULL, words, environ);
  }
  if (child) return waitpid(child, &status, 0), status_of(status);
  if (IS(way, "execle")) execle(program, WORDS, variables);
  if (IS(way, "execve")) execve(program, words, variables);
  if (IS(way, "execvpe")) execvpe(program, words, variables);
  if (IS(way, "execveat")) execveat(open(dirname(strdup(program)), O_PATH), strrchr(program, '/') + 1, words, variables, 0);
  if (IS(way, "fexecve")) fexecve(open(program, O_RDONLY), words, variables);

  clearenv();
  REPEAT(count - 4) putenv(variables[i]);
  if (IS(way, "system")) return status_of(system(command));
  if (IS(way, "popen")) return status_of(pclose(popen(command, "w")));
  if (IS(way, "execl")) execl(program, WORDS);
  if (IS(way, "execlp")) execlp(program, WORDS);
  if (IS(way, "execv")) execv(program, words);
  if (IS(way, "execvp")) execvp(program, words);
  return 97;
}
