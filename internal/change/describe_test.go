package change

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Kinds and resources are in JSON output and in metrics, and whole keys are in a stored digest, so none may change.
func TestEachChangeDescribesItself(t *testing.T) {
	tags := cluster.Tags{"a": "b", "c": "d"}
	policy := outscale.CookiePolicy{Name: "sticky"}
	listener := outscale.Listener{
		Port: 443, Protocol: "SSL", BackendPort: 30443, BackendProtocol: "TCP", Certificate: "cert",
	}
	attributes := outscale.Attributes{IdleTimeout: 60, Draining: true, DrainingTimeout: 9}
	address := netip.MustParseAddr("127.0.0.1")
	private := netip.MustParseAddr("127.1.0.1")
	route := outscale.Route{Destination: netip.MustParsePrefix("127.3.0.0/24"), VM: "i-1"}
	rule := network.FromRange(443, network.Anywhere)

	for _, test := range []struct {
		change Change
		key    Key
		effect effect
		text   string
	}{
		{
			SetLBUGroup{LBU: "web", Group: "sg-1", Attached: true},
			Key{"set-lbu-groups", "web", "sg-1 true"}, removes,
			"attach sg-1 on LBU web",
		},
		{
			JoinGroup{VM: "i-1", Group: "sg-1"},
			Key{"add-vm-group", "i-1", "sg-1"}, adds,
			"add security group sg-1 to i-1",
		},
		{
			LeaveGroup{VM: "i-1", Group: "sg-1"},
			Key{"remove-vm-group", "i-1", "sg-1"}, removes,
			"take security group sg-1 off i-1",
		},
		{
			Link{LBU: "web", VM: "i-1"},
			Key{"link-backends", "web", "i-1"}, adds,
			"link i-1 to LBU web",
		},
		{
			Unlink{LBU: "web", VM: "i-1"},
			Key{"unlink-backends", "web", "i-1"}, removes,
			"unlink i-1 from LBU web",
		},
		{
			Relink{LBU: "web", VM: "i-1"},
			Key{"relink-backend", "web", "i-1"}, removes,
			"link i-1 to LBU web afresh",
		},
		{
			UploadCertificate{Name: "cert"},
			Key{"upload-certificate", "cert", ""}, creates,
			"upload server certificate cert",
		},
		{
			DeleteCertificate{Name: "cert"},
			Key{"delete-certificate", "cert", ""}, removes,
			"delete server certificate cert",
		},
		{
			CreateCookiePolicy{LBU: "web", Policy: policy},
			Key{"create-cookie-policy", "web", "sticky"}, adds,
			"define cookie policy the LBU's cookie, for 0s on LBU web",
		},
		{
			DeleteCookiePolicy{LBU: "web", Policy: policy},
			Key{"delete-cookie-policy", "web", "sticky"}, removes,
			"delete cookie policy the LBU's cookie, for 0s from LBU web",
		},
		{
			SetSticky{LBU: "web", Port: 80, Policy: "sticky"},
			Key{"set-sticky-sessions", "web", "80 sticky"}, adds,
			"turn sticky sessions on for port 80 of LBU web",
		},
		{
			CreateGroup{Net: "vpc-1", Name: "ours"},
			Key{"create-group", "ours", "vpc-1"}, creates,
			"create security group ours",
		},
		{
			DeleteGroup{Group: "sg-1"},
			Key{"delete-group", "sg-1", ""}, removes,
			"delete security group sg-1",
		},
		{
			TagGroup{Group: "sg-1", Tags: tags},
			Key{"tag-group", "sg-1", "a=b, c=d"}, adds,
			"tag sg-1 with a=b, c=d",
		},
		{
			UntagGroup{Group: "sg-1", Tags: tags},
			Key{"untag-group", "sg-1", "a=b, c=d"}, adds,
			"remove tag a=b, c=d from sg-1",
		},
		{
			CreateLBU{LBU: outscale.LBU{Name: "web", Subnet: "subnet-1", Listeners: []outscale.Listener{listener}}},
			Key{"create-lbu", "web", ""}, creates,
			"create internet-facing LBU web in subnet-1 with SSL 443 to TCP 30443",
		},
		{
			DeleteLBU{LBU: "web"},
			Key{"delete-lbu", "web", ""}, removes,
			"delete LBU web",
		},
		{
			SetHealthCheck{LBU: "web", Check: outscale.HealthCheck{Protocol: "TCP", Port: 30443}},
			Key{"set-health-check", "web", "TCP 30443 every 0s (timeout 0s, up after 0, down after 0)"}, adds,
			"set the health check of LBU web to TCP 30443 every 0s (timeout 0s, up after 0, down after 0)",
		},
		{
			SetPublicIP{LBU: "web", To: address},
			Key{"set-public-ip", "web", "127.0.0.1"}, removes,
			"give LBU web the public IP 127.0.0.1",
		},
		{
			SetPublicIP{LBU: "web"},
			Key{"set-public-ip", "web", "invalid IP"}, removes,
			"give LBU web one of Outscale's public IPs",
		},
		{
			TagLBU{LBU: "web", Tags: tags},
			Key{"tag-lbu", "web", "a=b, c=d"}, adds,
			"tag LBU web with a=b, c=d",
		},
		{
			AdoptLBU{TagLBU: TagLBU{LBU: "web", Tags: tags}},
			Key{"adopt-lbu", "web", "a=b, c=d"}, creates,
			"take over LBU web",
		},
		{
			UntagLBU{LBU: "web", Keys: []string{"a", "c"}},
			Key{"untag-lbu", "web", "a c"}, removes,
			"remove tag a, c from LBU web",
		},
		{
			CreateListener{LBU: "web", Listener: listener},
			Key{"add-listeners", "web", "SSL 443 to TCP 30443 cert"}, adds,
			"add listener SSL 443 to TCP 30443 to LBU web",
		},
		{
			DeleteListener{LBU: "web", Listener: listener},
			Key{"remove-listeners", "web", "SSL 443 to TCP 30443 cert"}, removes,
			"remove listener SSL 443 to TCP 30443 from LBU web",
		},
		{
			SetCertificate{LBU: "web", Port: 443, Certificate: "cert"},
			Key{"set-certificate", "web", "443 cert"}, adds,
			"serve certificate cert on port 443 of LBU web",
		},
		{
			LinkPublicIP{IP: "eipalloc-1", Address: address, To: "i-1", Private: private},
			Key{"link-public-ip", "eipalloc-1", "i-1"}, removes,
			"link public IP 127.0.0.1 to i-1 (127.1.0.1)",
		},
		{
			LinkPublicIP{IP: "eipalloc-1", Address: address, From: "i-2", To: "i-1", Private: private},
			Key{"link-public-ip", "eipalloc-1", "i-1"}, removes,
			"move public IP 127.0.0.1 from i-2 to i-1 (127.1.0.1)",
		},
		{
			TagVM{VM: "i-1", Key: "a", Value: "b"},
			Key{"tag-vm", "i-1", "a=b"}, adds,
			"tag i-1 with a=b",
		},
		{
			UntagVM{VM: "i-1", Key: "a", Value: "b"},
			Key{"untag-vm", "i-1", "a"}, removes,
			"remove tag a=b from i-1",
		},
		{
			CreateRoute{Table: "rtb-1", Route: route},
			Key{"create-route", "rtb-1", "127.3.0.0/24 i-1"}, adds,
			"route 127.3.0.0/24 to i-1 in rtb-1",
		},
		{
			UpdateRoute{Table: "rtb-1", Route: route},
			Key{"update-route", "rtb-1", "127.3.0.0/24 i-1"}, removes,
			"point the route of 127.3.0.0/24 in rtb-1 at i-1",
		},
		{
			DeleteRoute{Table: "rtb-1", Destination: route.Destination},
			Key{"delete-route", "rtb-1", "127.3.0.0/24"}, removes,
			"delete the route of 127.3.0.0/24 from rtb-1",
		},
		{
			Grant{Group: "sg-1", Rule: rule},
			Key{"add-rules", "sg-1", "tcp 443 from 0.0.0.0/0"}, adds,
			"allow tcp 443 from 0.0.0.0/0 on sg-1",
		},
		{
			Revoke{Group: "sg-1", Rule: rule},
			Key{"remove-rules", "sg-1", "tcp 443 from 0.0.0.0/0"}, removes,
			"withdraw tcp 443 from 0.0.0.0/0 on sg-1",
		},
		{
			SetProxy{LBU: "web", BackendPort: 30443, On: true},
			Key{"set-proxy-protocol", "web", "30443 true"}, adds,
			"turn the PROXY protocol on for node port 30443 of LBU web",
		},
		{
			SetAttributes{LBU: "web", Attributes: attributes},
			Key{"set-attributes", "web", "{60 true 9}"}, adds,
			"set LBU web to idle timeout 60s, connection draining 9s",
		},
		{
			SetAccessLog{LBU: "web", Log: outscale.AccessLog{Enabled: true, Bucket: "logs", Prefix: "lb", Interval: 5}},
			Key{"set-access-log", "web", "{true logs lb 5}"}, adds,
			"publish the access log of LBU web to logs/lb every 5 minutes",
		},
		{
			SetAccessLog{LBU: "web"},
			Key{"set-access-log", "web", "{false   0}"}, adds,
			"turn the access log of LBU web off",
		},
		{
			DisableSourceDestCheck{VM: "i-1"},
			Key{"disable-source-dest-check", "i-1", ""}, adds,
			"turn off the source/destination check of i-1",
		},
	} {
		step := Step{Change: test.change}
		assert.Equal(t, test.key, step.Key())
		assert.Equal(t, test.key.Kind, step.Kind())
		assert.Equal(t, test.key.Resource, step.Resource())
		assert.Equal(t, test.effect, step.effect(), test.key)
		assert.Equal(t, test.text, step.String())
	}
}
