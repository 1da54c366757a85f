package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	clusterName  = "lab"
	nodesPerRole = 3
)

// bringUp builds the cluster, and installs osc-ccm and the application.
func (l *lab) bringUp(ctx context.Context) error {
	l.guarded = true
	if err := l.initCluster(ctx); err != nil {
		return err
	}
	if err := l.installChart(ctx); err != nil {
		return err
	}
	joins, joinCtx := errgroup.WithContext(ctx)
	for range nodesPerRole {
		joins.Go(func() error { return l.addNode(joinCtx, worker) })
	}
	joins.Go(func() error {
		// etcd takes one new member at a time.
		for range nodesPerRole - 1 {
			if err := l.addNode(joinCtx, controlPlane); err != nil {
				return err
			}
		}
		return nil
	})
	joins.Go(func() error { return l.deployApplication(joinCtx) })
	if err := joins.Wait(); err != nil {
		return err
	}
	return l.awaitSettled(ctx)
}

func (l *lab) deployApplication(ctx context.Context) error {
	manifest, err := os.ReadFile(l.path("files", "web.yaml"))
	return errors.Join(err, l.apply(ctx, string(manifest)))
}

// installChart follows docs/install.md, and sets the health check as the Cluster API templates do.
func (l *lab) installChart(ctx context.Context) error {
	l.say("Installing the chart")
	if err := l.createSecret(ctx, "osc-secret", l.controllerKey); err != nil {
		return err
	}
	api := "http://" + l.apiAddress().String()
	return l.helm(ctx, "install", "osc-ccm", l.Release.Chart,
		"--set", "controlPlane.healthCheck=readyz", "--set", "clusterCIDR="+l.cloud.Ranges().Pods.String(),
		"--set", "customEndpoint="+api+"/api/v1", "--set", "customEndpointLbu="+api,
		"--set", "extraEnv[0].name=OSC_ENDPOINT_METADATA", "--set", "extraEnv[0].value="+api)
}

func (l *lab) createSecret(ctx context.Context, name string, key simulator.Credentials) error {
	manifest, err := l.kubectl(
		ctx,
		"",
		"-n",
		"kube-system",
		"create",
		"secret",
		"generic",
		name,
		"--dry-run=client",
		"-o=yaml",
		"--from-literal=access_key="+key.AccessKey,
		"--from-literal=secret_key="+key.SecretKey,
	)
	if err != nil {
		return err
	}
	return l.apply(ctx, manifest)
}

func (l *lab) helm(ctx context.Context, args ...string) error {
	_, err := l.run(ctx, "", filepath.Join(l.Tools.Helm, "helm"), append(args, "--namespace", "kube-system")...)
	return err
}

// kubectl repeats a command that fails, because the kube-api is itself under test.
func (l *lab) kubectl(ctx context.Context, input string, args ...string) (output string, err error) {
	err = await(ctx, "kubectl to succeed", func(ctx context.Context) error {
		output, err = l.run(ctx, input, filepath.Join(l.Tools.Kube, "kubectl"), args...)
		return err
	})
	return output, err
}

func (l *lab) apply(ctx context.Context, manifest string) error {
	_, err := l.kubectl(ctx, manifest, "apply", "--server-side", "--validate=false", "--filename=-")
	return err
}

func (l *lab) drain(ctx context.Context, n *node) error {
	l.say("Draining %s", n.label)
	started := time.Now()
	if _, err := l.kubectl(ctx, "", "drain", n.name(), "--ignore-daemonsets"); err != nil {
		return err
	}
	l.say("The drain took %.0f s", time.Since(started).Seconds())
	return nil
}

func (l *lab) uncordon(ctx context.Context, n *node) error {
	_, err := l.kubectl(ctx, "", "uncordon", n.name())
	return err
}

func (l *lab) deleteNode(ctx context.Context, n *node) error {
	_, err := l.kubectl(ctx, "", "delete", "node", n.name(), "--ignore-not-found")
	return err
}
