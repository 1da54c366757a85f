package main

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// startGuest runs the real guest on two free ports of the loopback address.
func startGuest(t *testing.T, secret string) (first, second hop) {
	if testing.Short() {
		t.Skip("it needs Python")
	}
	guest := exec.CommandContext(t.Context(), "python3", "-c", guestProgram, secret, loopback.String(), "0", "0")
	out, err := guest.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, guest.Start())
	t.Cleanup(func() { _ = guest.Wait() })
	var ports [2]outscale.Port
	_, err = fmt.Fscan(bufio.NewReader(out), &ports[0], &ports[1])
	require.NoError(t, err)
	return to(loopback, ports[0]), to(loopback, ports[1])
}

// startLBU ends TLS, and passes one connection on with a PROXY header.
func startLBU(t *testing.T, backend hop) hop {
	pair, err := tls.X509KeyPair(testcerts.New(testcerts.Options{Name: certificateName}))
	require.NoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", backend.To.String())
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(server, io.MultiReader(strings.NewReader("PROXY TCP4 127.0.0.2 127.0.0.1 1 2\r\n"), client))
		}()
		_, _ = io.Copy(client, server)
	}()
	return hop{To: netip.MustParseAddrPort(listener.Addr().String()), TLS: true}
}

func TestTheGuestRelaysAlongAPathForTheSecretAlone(t *testing.T) {
	first, second := startGuest(t, "secret")
	stranger, _ := startGuest(t, "another")
	send := func(secret string, path ...hop) arrival { return sendOverTCP(t.Context(), secret, path) }

	assert.Equal(t, arrival{Reached: 1, Peer: loopback}, send("secret", first))
	assert.Equal(t, arrival{Reached: 3, Peer: loopback}, send("secret", first, second, first))
	assert.Equal(t, 2, send("secret", first, second, stranger).Reached)
	assert.Zero(t, send("wrong", first, second))
	assert.Equal(t, arrival{Reached: 1, Peer: loopback, Proxied: true}, send("secret", startLBU(t, first)))

	first.Wait = 300 * time.Millisecond
	sent := time.Now()
	assert.Equal(t, 1, send("secret", first).Reached)
	assert.GreaterOrEqual(t, time.Since(sent), first.Wait)
}

func TestTheBootScriptIsValidAndHoldsTheGuest(t *testing.T) {
	script, err := base64.StdEncoding.DecodeString(userData("secret", loopback, true))
	require.NoError(t, err)
	syntax := exec.CommandContext(t.Context(), "sh", "-n")
	syntax.Stdin = strings.NewReader(string(script))
	complaints, err := syntax.CombinedOutput()
	require.NoError(t, err)
	assert.Empty(t, string(complaints))
	assert.Contains(t, string(script), "<<'END'\n"+guestProgram+"END\n")
	assert.Contains(t, string(script), "secret 0.0.0.0 30000 30001 30002 30004 30005 30003\n")
}
