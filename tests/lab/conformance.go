package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/osc-ccm/osc-ccm/tests/lab/specs"
)

// suiteDir has the programs that `make conformance` builds from tests/conformance.
const suiteDir = "bin/conformance"

// conform runs Kubernetes' own load balancer specs on one control plane and three workers.
func (l *lab) conform(ctx context.Context) error {
	l.say("osc-ccm %s, Kubernetes %s; logs in %s", l.Versions.CCM, l.Versions.Kubernetes, l.Dir)
	if err := l.bringUpForSpecs(ctx); err != nil {
		return err
	}
	var failures []error
	summary := "\n"
	for _, batch := range specs.Batches(l.Long) {
		results, err := l.runBatch(ctx, batch)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failures = append(failures, err)
		for _, r := range results {
			if slices.Contains(batch.Specs, r.Spec) {
				summary += fmt.Sprintf("%-8s %s (%s, %s)\n", r.State, r.Spec, batch.Name, r.Took.Round(time.Second))
			}
		}
	}
	skipped := specs.Skipped(l.Long)
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		summary += fmt.Sprintf("\nNot run, because %s:\n   %s\n", reason, strings.Join(skipped[reason], "\n   "))
	}
	l.say("Finished")
	fmt.Print(summary)
	return errors.Join(failures...)
}

func (l *lab) bringUpForSpecs(ctx context.Context) error {
	for _, step := range []func(context.Context) error{l.initCluster, l.installChart, l.startDNS} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	joins, ctx := errgroup.WithContext(ctx)
	for range nodesPerRole {
		joins.Go(func() error { return l.addNode(ctx, worker) })
	}
	return joins.Wait()
}

func (l *lab) runBatch(ctx context.Context, batch specs.Batch) ([]specs.Result, error) {
	if err := l.setDefaultAnnotations(ctx, batch.Annotations); err != nil {
		return nil, err
	}
	files := filepath.Join(l.Dir, "specs-"+batch.Name)
	l.say("Running the batch %q; its output goes to %s.log", batch.Name, files)
	suiteErr := l.runSuite(ctx, batch, files)
	report, err := os.ReadFile(files + ".json")
	if err != nil {
		return nil, errors.Join(suiteErr, err)
	}
	results, err := specs.Read(report)
	if err != nil {
		return nil, errors.Join(suiteErr, err)
	}
	if err := errors.Join(batch.Judge(results), suiteErr); err != nil {
		return results, err
	}
	return results, await(ctx, "osc-ccm to delete the LBUs of the specs", l.checkNoServiceLBU)
}

// setDefaultAnnotations replaces those of the last batch.
func (l *lab) setDefaultAnnotations(ctx context.Context, annotations map[string]string) error {
	l.say("Setting the default annotations to %v", annotations)
	current, err := l.run(ctx, "", filepath.Join(l.Tools.Helm, "helm"),
		"get", "values", "osc-ccm", "--namespace=kube-system", "--output=json")
	if err != nil {
		return err
	}
	var values map[string]any
	if err := json.Unmarshal([]byte(current), &values); err != nil {
		return err
	}
	values["defaultAnnotations"] = annotations
	encoded, err := json.Marshal(values)
	if err := errors.Join(err, os.WriteFile(l.path("values.json"), encoded, 0o600)); err != nil {
		return err
	}
	if err := l.helm(ctx, "upgrade", "osc-ccm", l.Release.Chart, "--values", l.path("values.json")); err != nil {
		return err
	}
	return await(ctx, "osc-ccm to roll out", l.checkRollout)
}

// runSuite writes Ginkgo's output to files.log, and its report to files.json.
func (l *lab) runSuite(ctx context.Context, batch specs.Batch, files string) error {
	output, err := os.Create(files + ".log")
	if err != nil {
		return err
	}
	defer output.Close()

	// No spec puts a pod on the control plane, so it is a client that a list of the workers' addresses keeps out.
	first := l.nodesOf(controlPlane)[0]
	var command []string
	if batch.InNet {
		command = []string{"nsenter", "--net", "--target", strconv.Itoa(first.init.Process.Pid)}
	}
	command = append(command,
		filepath.Join(suiteDir, "ginkgo"), "--no-color", "-v", "--silence-skips", "--focus="+batch.Focus(),
		"--procs="+strconv.Itoa(len(batch.Specs)),
		"--output-dir="+filepath.Dir(files), "--json-report="+filepath.Base(files)+".json",
		filepath.Join(suiteDir, "conformance.test"), "--",
		"--provider=skeleton", "--num-nodes="+strconv.Itoa(nodesPerRole),
		"--kubeconfig="+l.nodeFile(first, "/etc/kubernetes/admin.conf"),
		"--kubectl-path="+filepath.Join(l.Tools.Kube, "kubectl"))

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = []string{
		"PATH=" + systemPath, "HOME=" + l.state, "TMPDIR=" + l.state,
		"KUBE_TEST_REPO_LIST=" + l.path("files", "registries.yaml"),
	}
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("ginkgo: %w; see %s", err, output.Name())
	}
	return nil
}

func (l *lab) checkNoServiceLBU(context.Context) error {
	for name := range l.cloud.Snapshot().LoadBalancers {
		if name != l.kubeAPI.Name {
			return fmt.Errorf("the LBU %s is left", name)
		}
	}
	return nil
}
