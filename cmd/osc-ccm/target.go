package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/connect"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
)

const kubeTimeout = 20 * time.Second

// targetFlags are the flags of the commands that look at a cluster once and print what they find.
type targetFlags struct {
	connect    connect.Options
	kubeconfig string
	output     outputFormat
}

func (f *targetFlags) addFlags(fs *pflag.FlagSet) {
	addConnectFlags(fs, &f.connect)
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "Path of the cluster's kubeconfig. Without it, only the cloud is read.")
	f.output = outputText
	fs.VarP(&f.output, "output", "o", "Output format.")
}

func addConnectFlags(fs *pflag.FlagSet, o *connect.Options) {
	o.AddFlags(fs)
	fs.StringVar(&o.CloudConfig, "cloud-config", "", "Path of the cloud-config file, if the controller has one.")
}

// target is one cluster, as a command sees it.
type target struct {
	inventory   *inventory.Inventory
	cloudConfig connect.CloudConfig
	// kube is nil without --kubeconfig.
	kube kubernetes.Interface
}

// open connects to the cloud. The returned context keeps log lines out of a command's output.
func (f *targetFlags) open(ctx context.Context) (context.Context, target, error) {
	connection, err := connect.Load(ctx, f.connect)
	if err != nil {
		return ctx, target{}, err
	}
	ctx = klog.NewContext(ctx, logr.Discard())
	t := target{cloudConfig: connection.CloudConfig}
	if t.inventory, err = connection.Open(ctx); err == nil && f.kubeconfig != "" {
		t.kube, err = newKubeClient(f.kubeconfig)
	}
	return ctx, t, err
}

// objects reads all Services and Nodes, and has the inventory account for the Nodes' VMs. It returns none without --kubeconfig.
func (t target) objects(ctx context.Context) ([]*v1.Service, []*v1.Node, error) {
	if t.kube == nil {
		return nil, nil, nil
	}
	services, err := t.kube.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the cluster's Services: %w", err)
	}
	nodeList, err := t.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the cluster's Nodes: %w", err)
	}
	all := lists.Pointers(nodeList.Items)
	t.inventory.Track(nodes.ProviderVMs(all)...)
	return lists.Pointers(services.Items), all, nil
}

// newKubeClient uses the pod's credentials if kubeconfig is empty.
func newKubeClient(kubeconfig string) (kubernetes.Interface, error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.Timeout = kubeTimeout
	return kubernetes.NewForConfig(config)
}

type outputFormat string

const (
	outputText outputFormat = "text"
	outputJSON outputFormat = "json"
)

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "text|json" }

func (o *outputFormat) Set(value string) error {
	if format := outputFormat(value); format != outputText && format != outputJSON {
		return errors.New("use text or json")
	}
	*o = outputFormat(value)
	return nil
}

// write prints a report: as JSON, or by its String method.
func (o *outputFormat) write(w io.Writer, report fmt.Stringer) error {
	if *o == outputText {
		_, err := io.WriteString(w, report.String())
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}
