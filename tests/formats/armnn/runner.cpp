// Runs .armnn files on Arm NN's reference backend: runner BACKENDS_FOLDER, then a request on each line of stdin.
//
// A request is "FOLDER<tab>COUNT INPUT_ID... COUNT OUTPUT_ID...". FOLDER holds model.armnn and a file in<id> of raw bytes
// for each input, and gets a file out<id> for each output. The answer is "answer: ok", or what Arm NN said.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <list>

#include <armnn/IRuntime.hpp>
#include <armnn/Version.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

using Bytes = std::vector<uint8_t>;

static Bytes content(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return Bytes(std::istreambuf_iterator<char>(file), {});
}

static std::vector<int> ids() {
    size_t count;
    std::cin >> count;
    std::vector<int> result(count);
    for (int& id : result) std::cin >> id;
    return result;
}

static void run(armnn::IRuntime& runtime, const std::string& folder, std::vector<int> ins, std::vector<int> outs) {
    auto network = armnnDeserializer::IDeserializer::Create()->CreateNetworkFromBinary(content(folder + "/model.armnn"));
    armnn::NetworkId loaded;
    std::string complaint;
    auto optimized = armnn::Optimize(*network, {"CpuRef"}, runtime.GetDeviceSpec());
    if (runtime.LoadNetwork(loaded, std::move(optimized), complaint) != armnn::Status::Success)
        throw std::runtime_error(complaint);

    std::list<Bytes> buffers;
    armnn::InputTensors inputs;
    armnn::OutputTensors outputs;
    for (int id : ins) {
        auto info = runtime.GetInputTensorInfo(loaded, id);
#if ARMNN_MAJOR_VERSION > 26
        info.SetConstant(true);
#endif
        auto& bytes = buffers.emplace_back(content(folder + "/in" + std::to_string(id)));
        if (bytes.size() != info.GetNumBytes()) throw std::runtime_error("an input has the wrong size");
        inputs.emplace_back(id, armnn::ConstTensor(info, bytes.data()));
    }
    for (int id : outs) {
        auto info = runtime.GetOutputTensorInfo(loaded, id);
        outputs.emplace_back(id, armnn::Tensor(info, buffers.emplace_back(info.GetNumBytes()).data()));
    }
    if (runtime.EnqueueWorkload(loaded, inputs, outputs) != armnn::Status::Success)
        throw std::runtime_error("the run failed");
    for (auto& [id, tensor] : outputs)
        std::ofstream(folder + "/out" + std::to_string(id), std::ios::binary)
            .write(static_cast<const char*>(tensor.GetMemoryArea()), tensor.GetNumBytes());
    runtime.UnloadNetwork(loaded);
}

int main(int, char** arguments) {
    armnn::IRuntime::CreationOptions options;
    options.m_DynamicBackendsPath = arguments[1];
    auto runtime = armnn::IRuntime::Create(options);
    for (std::string folder; std::getline(std::cin >> std::ws, folder, '\t');) {
        std::string answer = "ok";
        auto ins = ids(), outs = ids();
        try {
            run(*runtime, folder, ins, outs);
        } catch (const std::exception& error) {
            answer = error.what();
            std::replace(answer.begin(), answer.end(), '\n', ' ');
        }
        std::cout << "answer: " << answer << std::endl;
    }
}
