package outscale

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestAFieldThatIsNotUsedCannotFailACall(t *testing.T) {
	bubble(t, "a new BootMode", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{NewEnumValues: true}})
		vms, err := w.ReadVMs(t.Context(), "")
		require.NoError(t, err)
		require.Len(t, vms, 1)
		assert.NoError(t, w.DisableSourceDestCheck(t.Context(), vms[0].ID))
	})
	bubble(t, "new values, types and fields", func(t *testing.T) {
		client, expect := mocked(t)
		expect.RoundTrip(gomock.Any()).
			DoAndReturn(oapiReply(`"New":{"Vms":[1]},"NextPageToken":null,"Vms":[{"VmId":"i-1",
			"State":"hibernated","ActionsOnNextBoot":{"SecureBoot":"new"},"LaunchNumber":"x","Nics":null}],`).send)
		vms, err := client.ReadVMs(t.Context(), "")
		require.NoError(t, err)
		require.Len(t, vms, 1)
		assert.Equal(t, VMState("hibernated"), vms[0].State)
	})
}

func TestBackendsAreSortedAndListedOnce(t *testing.T) {
	for list, want := range map[string][]cluster.VMID{
		`["i-2","i-1","i-2"]`: {"i-1", "i-2"}, "[\n \"i-1\" ,\n \"i-2\"\n]": {"i-1", "i-2"},
		`["i\u002d2","i-1"]`: {"i-1", "i-2"}, `[]`: {}, `null`: nil,
	} {
		bubble(t, "", func(t *testing.T) {
			client, expect := mocked(t)
			expect.RoundTrip(gomock.Any()).
				DoAndReturn(oapiReply(`"LoadBalancers":[{"BackendVmIds":["i-1","i-2"]},{"BackendVmIds":` + list + `}],`).send)
			lbus, err := client.ReadLBUs(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, lbus[1].Backends, list)
		})
	}
}

func TestAListThatIsCutShortLeavesNoItemBehind(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		for _, body := range []string{
			`{"Vms":[{"VmId":"i-1"}],"NextPageToken":"YQ=="}`,
			`{"Vms":[{"VmId":"i-2"},`, `{"NextPageToken":"Yg==","Vms":[{"VmId":"i-2"}]`, `{"Vms":null}`,
			`{"Vms":[{"VmId":"i-3"}]}`,
		} {
			expect.RoundTrip(gomock.Any()).DoAndReturn(reply{http.StatusOK, "application/json", body}.send)
		}
		vms, err := client.ReadVMs(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, []cluster.VMID{"i-1", "i-3"}, lists.Map(vms, func(vm *VM) cluster.VMID { return vm.ID }))
	})
}

// endless is a body that repeats a text for ever, and counts what was taken of it.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

// endlessReply has a body that begins with start, and never ends.
type endlessReply struct {
	status int
	start  string
	rest   *endless
}

func (r endlessReply) send(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: r.status,
		Body:       io.NopCloser(io.MultiReader(strings.NewReader(r.start), r.rest)),
	}, nil
}

func TestAReplyWithoutEndIsGivenUp(t *testing.T) {
	for kind, call := range operations {
		bubble(t, kind, func(t *testing.T) {
			client, expect := mocked(t)
			body := &endless{text: strings.Repeat("a", 1000)}
			expect.RoundTrip(gomock.Any()).DoAndReturn(endlessReply{http.StatusOK, `{"DnsName":"`, body}.send)
			require.ErrorContains(t, call(t.Context(), client), "the reply is too large")
			assert.InDelta(t, maxReplyBytes, body.read, 20_000)
		})
	}
	bubble(t, "an error page", func(t *testing.T) {
		client, expect := mocked(t)
		body := &endless{text: strings.Repeat("a", 1000)}
		expect.RoundTrip(gomock.Any()).DoAndReturn(endlessReply{http.StatusBadGateway, "<html>", body}.send)
		assert.Equal(t, Transient, ClassOf(writeOAPI(t.Context(), client)))
		assert.InDelta(t, maxErrorBytes, body.read, 20_000)
	})
}

func TestAListWhosePagesNeverEndIsGivenUp(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		items := strings.Repeat("{},", maxItems/2) + "{}"
		for _, token := range []string{"a", "b"} {
			expect.RoundTrip(gomock.Any()).
				DoAndReturn(oapiReply(`"Nics":[` + items + `],"NextPageToken":"` + token + `",`).send)
		}
		_, err := client.ReadNICIDs(t.Context(), "")
		require.ErrorContains(t, err, "the list is too long")
	})
}

func TestVMsWithLongUserDataAreReadInSmallerPages(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		large := &endless{text: `{"UserData":"` + strings.Repeat("a", 500<<10) + `"},`}
		expect.RoundTrip(gomock.Any()).DoAndReturn(endlessReply{http.StatusOK, `{"Vms":[`, large}.send)
		expect.RoundTrip(gomock.Any()).DoAndReturn(func(req *http.Request) (*http.Response, error) {
			body, err := io.ReadAll(req.Body)
			require.NoError(t, err)
			assert.JSONEq(t, `{"ResultsPerPage":50}`, string(body))
			return oapiReply(`"Vms":[{"VmId":"i-1"}],`).send(req)
		})
		vms, err := client.ReadVMs(t.Context(), "")
		require.NoError(t, err)
		assert.Len(t, vms, 1)
	})
}

func TestAnEmptyLogPrefixIsSentOnlyToClearOne(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(
			t,
			simulator.Options{Behavior: simulator.Behavior{EmptyLogPrefixRefused: true, OmittedLogPrefixKept: true}},
		)
		var last *LBU
		for _, prefix := range []string{"", "web", "", ""} {
			log := AccessLog{Enabled: true, Bucket: "logs", Prefix: prefix, Interval: 5}
			require.NoError(t, w.SetAccessLog(t.Context(), "web", last, log))
			lbus, err := w.ReadLBUs(t.Context())
			require.NoError(t, err)
			last = lbus[0]
			assert.Equal(t, log, last.AccessLog)
		}
	})
}

func TestAPublicIPIsLinkedByTheIDThatTheAPIAsksFor(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{OneNICNeedsVMID: true}})
		oneNIC, twoNICs := w.demo.Worker(0), w.demo.Worker(0)
		oneNIC.SecondaryIPs = 1
		twoNICs.ExtraNICs = []simulator.NICSpec{{SubnetID: w.demo.Zones[0].Public.ID}}
		for _, spec := range []simulator.VMSpec{oneNIC, twoNICs} {
			vms, err := w.ReadVMsByID(t.Context(), []cluster.VMID{cluster.VMID(w.cloud.AddVM(spec).ID)})
			require.NoError(t, err)
			nic := vms[0].NICs[0]
			for _, private := range lists.Map(nic.Addresses, func(a NICAddress) netip.Addr { return a.Private }) {
				id := w.cloud.AddPublicIP(nil).ID
				require.NoError(t, w.LinkPublicIP(t.Context(), cluster.PublicIPID(id), vms[0], nic.ID, private, false))
				ip, _ := w.cloud.PublicIP(id)
				assert.Equal(t, private, ip.PrivateIP)
			}
		}
	})
}
