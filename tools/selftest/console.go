package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	// patience bounds a wait for something that the cloud has been asked to do.
	patience = 10 * time.Minute
	// longestLag is how long osc-ccm allows a read to miss a write.
	longestLag    = time.Minute
	longestPause  = 5 * time.Second
	progressEvery = 30 * time.Second
)

// console talks to the operator. It may name resources and addresses, which the report may not.
type console struct {
	in    *bufio.Reader
	out   io.Writer
	start time.Time
}

func (c *console) say(format string, args ...any) { fmt.Fprintf(c.out, format+"\n", args...) }

// progress says something with the time since the start.
func (c *console) progress(format string, args ...any) {
	elapsed := int(time.Since(c.start).Seconds())
	c.say("%3d:%02d  %s", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}

// agrees asks a question. Only the word "yes" is a yes.
func (c *console) agrees(ctx context.Context, question string) bool {
	fmt.Fprintf(c.out, "%s Type yes to go on: ", question)
	defer c.say("")
	answer := make(chan string, 1)
	go func() {
		line, _ := c.in.ReadString('\n') // The end of the input is a no.
		answer <- line
	}()
	select {
	case line := <-answer:
		return strings.TrimSpace(line) == "yes"
	case <-ctx.Done():
		return false
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// poll reports whether a condition came true within a limit. It says what it waits for as the wait grows long.
func (c *console) poll(ctx context.Context, what string, limit time.Duration, done func() (bool, error)) (bool, error) {
	start, told := time.Now(), time.Now()
	for pause := time.Second; ; pause = min(2*pause, longestPause) {
		if ok, err := done(); ok || err != nil || time.Since(start) >= limit {
			return ok, err
		}
		if time.Since(told) >= progressEvery {
			told = time.Now()
			c.progress("  waiting for %s (%s of at most %s)", what, time.Since(start).Round(time.Second), limit)
		}
		if err := sleep(ctx, pause); err != nil {
			return false, err
		}
	}
}

// await is poll for a condition that must come true. The report repeats what, so it must name no address.
func (c *console) await(ctx context.Context, what string, done func() (bool, error)) error {
	ok, err := c.poll(ctx, what, patience, done)
	if !ok && err == nil {
		return obstacle(fmt.Sprintf("gave up after %s of waiting for %s", patience, what))
	}
	return err
}

// pause is a long sleep that says what it is for.
func (c *console) pause(ctx context.Context, what string, length time.Duration) error {
	return errorOf(c.poll(ctx, what, length, func() (bool, error) { return false, nil }))
}

// retry repeats a call while it fails with one of the classes, and returns its last result.
func (c *console) retry(ctx context.Context, send func() error, classes ...outscale.Class) (last error) {
	if _, err := c.poll(ctx, "the cloud to accept a change", patience/2, func() (bool, error) {
		last = send()
		return !slices.Contains(classes, outscale.ClassOf(last)), nil
	}); err != nil {
		return err
	}
	return last
}
