package main

import (
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// The guest on each VM answers alike on these ports. They differ in which rule opens them.
const (
	// controlPort is open to anyone.
	controlPort outscale.Port = 30000 + iota
	// plainPort and proxyPort are opened by the pipeline.
	plainPort
	proxyPort
	// subnetPort is open to the LBUs' subnet. Only the front VM listens on it.
	subnetPort
	// podPort is open to the pods' range.
	podPort
	closedPort
)

// hopTimeout matches SECONDS_PER_HOP in the guest.
const hopTimeout = 5 * time.Second

//go:embed guest.py
var guestProgram string

// The guest is a unit of systemd, since cloud-init runs a script only at the first boot.
const bootScript = `#!/bin/sh
set -e
cat >/etc/osc-ccm-selftest.py <<'END'
%sEND
cat >/etc/systemd/system/osc-ccm-selftest.service <<'END'
[Service]
ExecStartPre=/usr/bin/env ip address replace %s/32 dev lo
ExecStart=/usr/bin/env python3 /etc/osc-ccm-selftest.py %s 0.0.0.0 %s
Restart=always
[Install]
WantedBy=multi-user.target
END
systemctl enable --now --no-block osc-ccm-selftest
`

func userData(secret string, pod netip.Addr, isFront bool) string {
	ports := fmt.Sprint(controlPort, plainPort, proxyPort, podPort, closedPort)
	if isFront {
		ports += fmt.Sprint(" ", subnetPort)
	}
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, bootScript, guestProgram, pod, secret, ports))
}

// podIn returns the address in a range of pods that a guest takes for itself.
func podIn(pods netip.Prefix) netip.Addr { return pods.Addr().Next() }

// hop is one connection. This machine makes the first of a path, and the guest that it reaches makes the next.
type hop struct {
	// From is the source address, if it is not the sender's usual one.
	From netip.Addr     `json:"from"`
	To   netip.AddrPort `json:"to"`
	// TLS and Wait are for the first hop only. Wait is how long the guest holds its answer back.
	TLS  bool          `json:"-"`
	Wait time.Duration `json:"-"`
}

func to(addr netip.Addr, port outscale.Port) hop {
	return hop{To: netip.AddrPortFrom(addr, uint16(port))}
}

// arrival says how many hops of a path succeeded, and what the last guest that was reached saw.
type arrival struct {
	Reached int        `json:"reached"`
	Peer    netip.Addr `json:"peer"`
	Proxied bool       `json:"proxied"`
}

// A sender sends one request along a path.
type sender func(ctx context.Context, secret string, path []hop) arrival

func sendOverTCP(ctx context.Context, secret string, path []hop) arrival {
	ctx, cancel := context.WithTimeout(ctx, hopTimeout*time.Duration(len(path))+path[0].Wait)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if path[0].TLS {
		// Only the uploaded certificate, with its chain, passes.
		dial = (&tls.Dialer{Config: &tls.Config{RootCAs: testcerts.Roots(), ServerName: certificateName}}).DialContext
	}
	conn, err := dial(ctx, "tcp", path[0].To.String())
	if err != nil {
		return arrival{}
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	request := struct {
		Secret string  `json:"secret"`
		Hops   []hop   `json:"hops"`
		Wait   float64 `json:"wait"`
	}{secret, path[1:], path[0].Wait.Seconds()}
	var reply arrival
	if json.NewEncoder(conn).Encode(request) != nil ||
		json.NewDecoder(io.LimitReader(conn, 4096)).Decode(&reply) != nil {
		return arrival{}
	}
	return reply
}

// viaFront returns a path on which the front VM makes the given hops.
func (s *session) viaFront(hops ...hop) []hop {
	return append([]hop{to(s.frontIP.Address, controlPort)}, hops...)
}

// viaBack returns a path on which the back VM makes the given hops.
func (s *session) viaBack(hops ...hop) []hop {
	return append(s.viaFront(to(s.backVM.PrivateIP, controlPort)), hops...)
}

// takesEffect is how long a new rule, route or health check may take to show in traffic.
const takesEffect = 2 * time.Minute

const errNoRelay = obstacle("a VM that was to send traffic did not answer")

// opens reports whether the last hop of a path lets traffic through soon.
func (s *session) opens(ctx context.Context, path ...hop) (last arrival, open bool, err error) {
	open, err = s.poll(ctx, "traffic to get through", takesEffect, func() (bool, error) {
		last = s.send(ctx, s.secret, path)
		return last.Reached == len(path), ctx.Err()
	})
	if err == nil && last.Reached < len(path)-1 {
		err = errNoRelay
	}
	return last, open, err
}

// closes reports whether the last hop of a path soon stops traffic, three times in a row.
func (s *session) closes(ctx context.Context, path ...hop) (closed bool, err error) {
	var last arrival
	stopped := 0
	closed, err = s.poll(ctx, "traffic to be stopped", takesEffect, func() (bool, error) {
		last = s.send(ctx, s.secret, path)
		if stopped++; last.Reached != len(path)-1 {
			stopped = 0
		}
		return stopped == 3, ctx.Err()
	})
	if err == nil && last.Reached < len(path)-1 {
		err = errNoRelay
	}
	return closed, err
}

// awaitGuests waits until both VMs answer, and learns this machine's public address from the front one.
func (s *session) awaitGuests(ctx context.Context) error {
	what := fmt.Sprintf(
		"the VMs to answer; this machine must reach TCP port %d directly, and the image needs python3",
		controlPort,
	)
	return s.await(ctx, what, func() (bool, error) {
		s.client = s.send(ctx, s.secret, s.viaFront()).Peer
		return s.client.IsValid() && s.send(ctx, s.secret, s.viaBack()).Reached == len(s.viaBack()), nil
	})
}
