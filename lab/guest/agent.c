/*
 * The agent in a guest. It runs shell commands for the lab and streams their output back over one
 * serial port. src/machine/agent.rs is the other end.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_JOBS 64
#define CHUNK_BYTES 16384
/* The serial port, which `init` has opened. */
#define PORT 3

enum kind {
	/* From the lab. */
	KIND_RUN = 1,
	KIND_INPUT = 2,
	KIND_SIGNAL = 3,
	KIND_RESET = 8,
	/* To the lab. */
	KIND_READY = 4,
	KIND_STARTED = 5,
	KIND_OUTPUT = 6,
	KIND_EXITED = 7,
};

/* Followed by `length` bytes. `value` is a signal, a pid, an fd number or a wait status. */
struct header {
	uint32_t kind;
	uint32_t job;
	uint32_t value;
	uint32_t length;
};

struct job {
	uint32_t id;
	pid_t pid; /* 0 once it has been reaped */
	int fd[3]; /* our ends of its standard streams, or -1 */
};

static struct job jobs[MAX_JOBS];

static void read_exactly(void *buffer, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = read(PORT, (char *)buffer + done, length - done);

		if (count <= 0)
			err(1, "reading from the lab");
		done += count;
	}
}

static void write_exactly(int fd, const void *buffer, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = write(fd, (const char *)buffer + done, length - done);

		if (count < 0 && errno == EPIPE)
			return; /* The job has stopped reading; the lab will hear of its exit. */
		if (count < 0)
			err(1, "write");
		done += count;
	}
}

static void tell(enum kind kind, uint32_t job, uint32_t value, const void *data, uint32_t length)
{
	struct header header = { kind, job, value, length };

	write_exactly(PORT, &header, sizeof(header));
	write_exactly(PORT, data, length);
}

static struct job *unused_job(void)
{
	for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
		if (!job->pid && job->fd[STDOUT_FILENO] < 0 && job->fd[STDERR_FILENO] < 0)
			return job;
	errx(1, "more than %d commands at once", MAX_JOBS);
}

static struct job *running_job(uint32_t id)
{
	for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
		if (job->pid && job->id == id)
			return job;
	return NULL;
}

static void become_shell(const int streams[3], const char *script)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	setsid();
	for (int stream = 0; stream < 3; stream++)
		dup2(streams[stream], stream);
	execl("/bin/sh", "sh", "-c", script, NULL);
	err(127, "/bin/sh");
}

static void start_job(uint32_t id, const char *script)
{
	struct job *job = unused_job();
	int theirs[3];

	for (int stream = 0; stream < 3; stream++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0)
			err(1, "pipe");
		theirs[stream] = ends[stream != STDIN_FILENO];
		job->fd[stream] = ends[stream == STDIN_FILENO];
		if (stream != STDIN_FILENO)
			fcntl(job->fd[stream], F_SETFL, O_NONBLOCK);
	}
	job->id = id;
	job->pid = fork();
	if (job->pid < 0)
		err(1, "fork");
	if (job->pid == 0)
		become_shell(theirs, script);
	for (int stream = 0; stream < 3; stream++)
		close(theirs[stream]);
	tell(KIND_STARTED, id, job->pid, NULL, 0);
}

/* Kills every process but `init`, and exits once they have all gone. */
static void end_session(void)
{
	kill(-1, SIGKILL);
	while (wait(NULL) > 0)
		;
	exit(0);
}

static void serve_request(void)
{
	struct header header;

	read_exactly(&header, sizeof(header));
	char *data = calloc(1, (size_t)header.length + 1);
	if (!data)
		err(1, "calloc");
	read_exactly(data, header.length);

	struct job *job = running_job(header.job);
	if (header.kind == KIND_RUN)
		start_job(header.job, data);
	else if (header.kind == KIND_INPUT && job)
		write_exactly(job->fd[STDIN_FILENO], data, header.length);
	else if (header.kind == KIND_SIGNAL && job)
		kill(job->pid, header.value);
	else if (header.kind == KIND_RESET)
		end_session();
	free(data);
}

/* Returns whether there may be more. */
static int forward_output(struct job *job, int stream)
{
	char chunk[CHUNK_BYTES];

	if (job->fd[stream] < 0)
		return 0;
	ssize_t count = read(job->fd[stream], chunk, sizeof(chunk));
	if (count > 0)
		tell(KIND_OUTPUT, job->id, stream, chunk, count);
	if (count == 0) {
		close(job->fd[stream]);
		job->fd[stream] = -1;
	}
	return count > 0;
}

static void finish_job(struct job *job, int status)
{
	/* The lab takes the exit to mean that it has all the output. */
	for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
		while (forward_output(job, stream))
			;
	close(job->fd[STDIN_FILENO]);
	job->pid = 0;
	tell(KIND_EXITED, job->id, status, NULL, 0);
}

static void reap_children(int signals)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(signals, &info, sizeof(info)) < 0)
		err(1, "signalfd");
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
			if (job->pid == pid)
				finish_job(job, status);
}

static void serve_once(int signals)
{
	struct pollfd fds[2 + 2 * MAX_JOBS] = { { PORT, POLLIN, 0 }, { signals, POLLIN, 0 } };
	struct pollfd *outputs = fds + 2;

	for (int i = 0; i < 2 * MAX_JOBS; i++)
		outputs[i] = (struct pollfd){ jobs[i / 2].fd[STDOUT_FILENO + i % 2], POLLIN, 0 };
	if (poll(fds, 2 + 2 * MAX_JOBS, -1) < 0)
		err(1, "poll");
	for (int i = 0; i < 2 * MAX_JOBS; i++)
		if (outputs[i].revents)
			forward_output(&jobs[i / 2], STDOUT_FILENO + i % 2);
	if (fds[1].revents)
		reap_children(signals);
	if (fds[0].revents)
		serve_request();
}

int main(void)
{
	sigset_t child;

	/* As a subreaper it inherits orphans, so that end_session() can wait for them too. */
	if (fcntl(PORT, F_SETFD, FD_CLOEXEC) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		err(1, "starting the agent");
	setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin", 1);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	int signals = signalfd(-1, &child, SFD_CLOEXEC);
	if (signals < 0)
		err(1, "signalfd");
	for (struct job *job = jobs; job < jobs + MAX_JOBS; job++)
		job->fd[STDOUT_FILENO] = job->fd[STDERR_FILENO] = -1;

	tell(KIND_READY, 0, 0, NULL, 0);
	for (;;)
		serve_once(signals);
}
