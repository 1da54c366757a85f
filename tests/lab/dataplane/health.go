package dataplane

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (b *Balancers) check(ctx context.Context, lb *simulator.LoadBalancer, backend simulator.Backend) {
	err := b.probe(ctx, lb, backend.VMID)
	if health := b.cloud.RecordCheck(lb.Name, backend.VMID, err == nil); health != backend.Health {
		b.log.Printf("LBU %s: %s is %s (error of its last check: %v)", lb.Name, backend.VMID, health, err)
	}
}

func (b *Balancers) probe(ctx context.Context, lb *simulator.LoadBalancer, vmID string) error {
	check := lb.Check
	if verdict := b.cloud.LoadBalancerToVM(lb.Name, vmID, check.Port); !verdict.OK() {
		return errors.New(verdict.String())
	}
	ctx, cancel := context.WithTimeout(ctx, seconds(check.Timeout))
	defer cancel()
	vm, _ := b.cloud.VM(vmID)
	plain, err := dial(ctx, lb.PrivateIP, netip.AddrPortFrom(vm.IP(), uint16(check.Port)), seconds(check.Timeout))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = plain.Close() })

	var conn net.Conn = plain
	if check.Protocol == "SSL" || check.Protocol == "HTTPS" {
		// An LBU has no setting for the certificates that it trusts.
		secure := tls.Client(plain, &tls.Config{InsecureSkipVerify: true})
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		conn = secure
	}
	if check.Protocol == "TCP" || check.Protocol == "SSL" {
		return nil
	}
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", check.Path); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
