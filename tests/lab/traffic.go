package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	requestPeriod  = 100 * time.Millisecond
	requestTimeout = 5 * time.Second
	// Every third answer of a Service takes a second, so an unlink always meets open connections.
	slowEvery = 3
	slowQuery = "?delay=1s"
	// maxRequests bounds a stream, as scenarioLimit does in time.
	maxRequests = int(scenarioLimit / requestPeriod)
)

// The names of the targets.
const (
	clusterTarget = "Cluster policy"
	localTarget   = "Local policy"
	kubeAPITarget = "kube-api"
	keptTarget    = "kube-api, kept"
)

// target is an address of one of the lab's LBUs, and what a good answer from it contains.
type target struct {
	name, url, slowURL, want string
	transport                *http.Transport
}

// targets are asked from the lab's internet, each time on a new connection and with no retry. The last one keeps its
// connection, as a kubelet does.
func (l *lab) targets(ctx context.Context) ([]target, error) {
	cluster, clusterErr := l.balancerOf(ctx, "cluster")
	local, localErr := l.balancerOf(ctx, "local")
	tlsConfig, tlsErr := rest.TLSConfigFor(l.config)
	if err := errors.Join(clusterErr, localErr, tlsErr); err != nil {
		return nil, err
	}
	from := l.cloud.Ranges().Client(0)
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))}
	fresh := &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	kept := &http.Transport{
		DialContext:       dialer.DialContext,
		TLSClientConfig:   tlsConfig.Clone(),
		ForceAttemptHTTP2: true,
	}
	service := func(name string, address netip.Addr, want string) target {
		url := fmt.Sprintf("http://%s/", address)
		return target{name: name, url: url, slowURL: url + slowQuery, want: want, transport: fresh}
	}
	// This read needs etcd, so an API server that merely listens fails it.
	read := l.config.Host + "/api/v1/namespaces/default"
	return []target{
		service(clusterTarget, cluster.Address(), "Hello, "),
		service(localTarget, local.Address(), fmt.Sprintf("Hello, %s\n", from)),
		{name: kubeAPITarget, url: read, slowURL: read, want: `"Namespace"`, transport: fresh},
		{name: keptTarget, url: read, slowURL: read, want: `"Namespace"`, transport: kept},
	}, nil
}

// ask sends one request. If a connection that was kept breaks, it reconnects once, within the same time limit.
func (t target) ask(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	status, body, err := t.get(ctx, url)
	if err != nil && !t.transport.DisableKeepAlives {
		status, body, err = t.get(ctx, url)
	}
	if err == nil && (status != http.StatusOK || !strings.Contains(body, t.want)) {
		return fmt.Errorf("status %d: %.200q", status, body)
	}
	return err
}

func (t target) get(ctx context.Context, url string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := t.transport.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// attempt is one request.
type attempt struct {
	sent   time.Time
	failed bool
}

// stream sends requests until stop is closed, and returns them in order once all have ended.
func (l *lab) stream(ctx context.Context, t target, stop <-chan struct{}) []attempt {
	attempts := make([]attempt, maxRequests)
	var open sync.WaitGroup
	defer open.Wait()
	ticker := time.NewTicker(requestPeriod)
	defer ticker.Stop()
	for i := range attempts {
		select {
		case <-stop:
			return attempts[:i]
		case <-ticker.C:
		}
		url := t.url
		// Blocks of three keep the slow requests from falling in step with an LBU's turns among three backends.
		if i/nodesPerRole%slowEvery == 0 {
			url = t.slowURL
		}
		attempts[i].sent = time.Now()
		open.Go(func() {
			if err := t.ask(ctx, url); err != nil && ctx.Err() == nil {
				attempts[i].failed = true
				l.timeline.Printf("FAILED %s, sent %.1f s ago: %v", t.name, time.Since(attempts[i].sent).Seconds(), err)
			}
		})
	}
	return attempts
}

// cost is what an operation did to the requests to one target.
type cost struct {
	target       string
	sent, failed int
	// gap is the longest time in which every request failed.
	gap time.Duration
	// spell is the longest time in which some failed every second, as they do while one backend of several is dead.
	spell time.Duration
}

func costOf(target string, attempts []attempt) cost {
	c := cost{target: target, sent: len(attempts)}
	var gapStart, spellStart, lastFailure time.Time
	for i, a := range attempts {
		if !a.failed {
			continue
		}
		if i == 0 || !attempts[i-1].failed {
			gapStart = a.sent
		}
		if a.sent.Sub(lastFailure) > time.Second {
			spellStart = a.sent
		}
		end := a.sent.Add(requestPeriod)
		c.failed, lastFailure = c.failed+1, a.sent
		c.gap, c.spell = max(c.gap, end.Sub(gapStart)), max(c.spell, end.Sub(spellStart))
	}
	return c
}
