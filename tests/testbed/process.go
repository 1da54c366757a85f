package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Process is a program that the bed started. It has a home folder of its own,
// where its output goes, and it is killed when the bed closes.
type Process struct {
	cmd    *exec.Cmd
	home   string
	exited chan struct{}
}

// Result is how a process ended. The ExitCode of one killed by a signal is -1.
type Result struct {
	ExitCode       int
	Stdout, Stderr string
}

// StartProgram starts any program with only PATH, HOME and the given variables,
// and with some files, by relative path, in its home.
func (b *Bed) StartProgram(program string, args, env []string, files map[string]string) (*Process, error) {
	path, err := b.tethered(program)
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: exec.Command(path, args...), home: filepath.Dir(path), exited: make(chan struct{})}
	for name, content := range files {
		file := filepath.Join(p.home, name)
		if err := errors.Join(
			os.MkdirAll(filepath.Dir(file), 0o700),
			os.WriteFile(file, []byte(content), 0o600),
		); err != nil {
			return nil, err
		}
	}
	stdout, err := os.Create(filepath.Join(p.home, "stdout"))
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := os.Create(p.LogFile())
	if err != nil {
		return nil, err
	}
	defer stderr.Close()

	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = p.home, stdout, stderr
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.home}, env...)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		// The exit status is in ProcessState.
		_ = p.cmd.Wait()
	}()
	b.onClose(func() error {
		p.Kill()
		return nil
	})
	return p, nil
}

// PID returns the id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// LogFile returns the path of the file that gets the standard error.
func (p *Process) LogFile() string { return filepath.Join(p.home, "stderr") }

// Logs returns the standard error so far.
func (p *Process) Logs() string { return readOrExplain(p.LogFile()) }

func readOrExplain(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Wait waits for the process to end, and kills it if the context ends first.
func (p *Process) Wait(ctx context.Context) (result Result, err error) {
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.Kill()
		err = fmt.Errorf("%s did not exit: %w", filepath.Base(p.cmd.Path), ctx.Err())
	}
	return Result{
		ExitCode: p.cmd.ProcessState.ExitCode(),
		Stdout:   readOrExplain(filepath.Join(p.home, "stdout")),
		Stderr:   p.Logs(),
	}, err
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop(ctx context.Context) (Result, error) {
	// A signal fails only if the process has already ended.
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait(ctx)
}

// Kill ends the process as a crash would, and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}
