#include "page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>

#include "display.hpp"
#include "page_assets.hpp"

namespace hostjit::cli {
namespace {

using Buffer = Explanation::Buffer;
using Place = Explanation::Place;
using Step = Explanation::Step;

constexpr std::array<std::string_view, 4> place_names{"arena", "stack", "pool", "result"};
constexpr std::size_t max_linked_steps = 12;
constexpr std::size_t max_unfolded_rows = 40;
// At the closest zoom, this many steps fill the picture.
constexpr double fewest_steps_in_view = 8;

// All text from the program goes through this.
std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      html += letter;
    } else {
      html += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return html;
}

std::string size_text(const Buffer& buffer) {
  return buffer.bytes < 0 ? "known at run time" : bytes_text(buffer.bytes);
}

std::string lifetime_text(const Buffer& buffer) {
  if (buffer.end_step <= buffer.first_step) {
    return "no step";
  }
  return buffer.end_step == buffer.first_step + 1
             ? fmt::format("step {}", buffer.first_step)
             : fmt::format("steps {} to {}", buffer.first_step, buffer.end_step - 1);
}

std::string operations_text(const Step& step) {
  return escaped(fmt::to_string(fmt::join(step.operations, "\n")));
}

// 1, 2 or 5 times a power of ten, and large enough that the axis is not crowded.
std::int64_t time_between_ticks(std::int64_t steps) {
  constexpr std::int64_t most_ticks = 30;
  for (std::int64_t power = 1;; power *= 10) {
    for (const std::int64_t digit : {1, 2, 5}) {
      if (digit * power * most_ticks >= steps) {
        return digit * power;
      }
    }
  }
}

class Page {
 public:
  explicit Page(const Explanation& plan) : plan_(plan) {
    std::map<std::string, std::size_t> numbers;
    for (std::size_t step = 0; step < plan.steps.size(); ++step) {
      const auto [named, is_new] = numbers.emplace(plan.steps[step].name, kernels_.size());
      if (is_new) {
        kernels_.emplace_back();
      }
      kernels_[named->second].push_back(step);
      kernel_of_step_.push_back(named->second);
    }
    for (const Buffer& buffer : plan.buffers) {
      (buffer.place == Place::arena ? in_arena_ : elsewhere_).push_back(&buffer);
      duration_ = std::max<std::int64_t>(duration_, buffer.end_step);
    }
    duration_ = std::max<std::int64_t>(duration_, std::ssize(plan.steps));
  }

  std::string write(const std::string& file_name) {
    add(R"(<!doctype html><html lang="en"><head><meta charset="utf-8">)"
        R"(<meta name="viewport" content="width=device-width"><title>@{}: hostjit</title>)"
        "<style>{}</style></head><body>",
        escaped(plan_.function), page_style);
    add_heading(file_name);
    add_figures();
    add_arena();
    add_kernels();
    add_buffers("Buffers on the stack, in the pool and returned", elsewhere_);
    add_buffers("Buffers in the arena", in_arena_);
    add_steps();
    add("<script>{}</script></body></html>", page_script);
    return std::move(html_);
  }

 private:
  template <typename... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(html_), format, std::forward<Values>(values)...);
    html_ += '\n';
  }

  double across(std::int64_t steps) const {
    return 100.0 * static_cast<double>(steps) / static_cast<double>(duration_);
  }

  double up(std::int64_t bytes) const {
    return 100.0 * static_cast<double>(bytes) / static_cast<double>(plan_.arena_bytes);
  }

  // Steps of the golden angle keep neighbouring kernels far apart in colour.
  std::size_t hue(std::size_t step) const {
    return (210 + 137 * (step < kernel_of_step_.size() ? kernel_of_step_[step] : 0)) % 360;
  }

  std::string kernel_label(std::size_t step) const {
    return fmt::format(R"(<td class="name"><i style="--hue:{}"></i>{}</td>)", hue(step),
                       escaped(plan_.steps[step].name));
  }

  void add_heading(const std::string& file_name) {
    std::string sizes;
    for (const auto& [name, value] : plan_.sizes) {
      sizes += fmt::format("{} {} = {}", sizes.empty() ? " at" : ",", escaped(name), value);
    }
    add("<h1>@{}</h1><p>{}{}</p>", escaped(plan_.function), escaped(file_name), sizes);
  }

  void add_figures() {
    std::int64_t without_reuse = 0;
    for (const Buffer* buffer : in_arena_) {
      without_reuse += std::min(buffer->bytes, INT64_MAX - without_reuse);
    }
    std::size_t operations = 0;
    for (const Step& step : plan_.steps) {
      operations += step.operations.size();
    }
    const auto compiled = std::ranges::count_if(
        kernels_, [&](const auto& steps) { return plan_.steps[steps[0]].kind == "kernel"; });
    const auto add_figure = [&](std::string_view label, const auto& value, const auto& note) {
      add("<div>{}<b>{}</b>{}</div>", label, value, note);
    };
    add(R"(<section class="figures">)");
    add_figure("Arena, at its peak", bytes_text(plan_.arena_bytes),
               plan_.lower_bound_bytes == 0 ? fmt::format("{} bytes", plan_.arena_bytes)
                                            : fmt::format("{:.2f} times the lower bound",
                                                          100 / up(plan_.lower_bound_bytes)));
    add_figure("Lower bound", bytes_text(plan_.lower_bound_bytes), "the most needed at once");
    add_figure("Without reuse", bytes_text(without_reuse),
               fmt::format("buffers in the arena: {}", in_arena_.size()));
    add_figure("Steps", plan_.steps.size(),
               fmt::format("operations: {}, distinct kernels: {}", operations, compiled));
    add("</section>");
  }

  void add_arena() {
    add("<h2>Memory plan</h2>");
    if (plan_.arena_bytes == 0) {
      add("<p>No buffer needs the arena.</p>");
      return;
    }
    add("<p>Steps run from left to right, and offsets in the arena go up. A buffer has the colour "
        "of the step that it starts at.</p><figure>");
    add(R"(<div class="legend"><span class="peak"></span>peak, {})"
        R"(<span class="bound"></span>lower bound, {}</div>)",
        bytes_text(plan_.arena_bytes), bytes_text(plan_.lower_bound_bytes));
    add_offset_axis();
    add(R"(<div id="scroll"><div id="sheet"><div class="plot">)");
    for (const Buffer* buffer : in_arena_) {
      add_rectangle(*buffer);
    }
    add(R"(<div class="peak" style="bottom:100%"></div>)"
        R"(<div class="bound" style="bottom:{:.4f}%"></div></div>)",
        up(plan_.lower_bound_bytes));
    add_time_axis();
    add(R"(</div></div><figcaption><span id="pointed">Point at a buffer or a step, or click it. )"
        "Underlined steps are in a loop or a branch.</span><label>Zoom "
        R"(<input id="zoom" type="range" value="0" max="{:.2f}" step="any"></label>)"
        "</figcaption></figure>",
        std::max(1.0, std::log2(static_cast<double>(duration_) / fewest_steps_in_view)));
  }

  void add_offset_axis() {
    const auto spacing = static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(plan_.arena_bytes / 8 + 1)));
    add(R"(<div class="offsets">)");
    for (std::int64_t tick = 0; tick <= plan_.arena_bytes / spacing; ++tick) {
      add(R"(<span style="bottom:{:.4f}%">{}</span>)", up(tick * spacing),
          bytes_text(tick * spacing));
    }
    add("</div>");
  }

  void add_rectangle(const Buffer& buffer) {
    add(R"(<a href="#buffer{0}" style="left:{1:.4f}%;width:{2:.4f}%;bottom:{3:.4f}%;)"
        R"(height:{4:.4f}%;--hue:{5}" title="%{6}: {7})"
        "\n{8} at offset {9}\n{10}\nline {11}\"><span>%{6}</span><span>{8}</span></a>",
        &buffer - plan_.buffers.data(), across(buffer.first_step),
        across(buffer.end_step - buffer.first_step), up(buffer.offset), up(buffer.bytes),
        hue(buffer.first_step), escaped(buffer.name), escaped(buffer.type), size_text(buffer),
        buffer.offset, lifetime_text(buffer), buffer.line);
  }

  void add_time_axis() {
    add(R"(<div class="steps">)");
    for (std::int64_t number = 0; number < std::ssize(plan_.steps); ++number) {
      const Step& step = plan_.steps[number];
      add(R"(<a href="#step{0}"{1} style="left:{2:.4f}%;width:{3:.4f}%;--hue:{4}" )"
          "title=\"step {0}: {5}\n{6}\"><span>{0}</span></a>",
          number, step.depth > 0 ? R"( class="nested")" : "", across(number), across(1),
          hue(number), escaped(step.name), operations_text(step));
    }
    add(R"(</div><div class="times">)");
    // Where every step would have a tick, each has room to show its own number.
    const std::int64_t spacing = time_between_ticks(duration_);
    for (std::int64_t tick = 0; spacing > 1 && tick < duration_; tick += spacing) {
      add(R"(<span style="left:{:.4f}%">{}</span>)", across(tick), tick);
    }
    add("</div>");
  }

  void open_table(std::string_view title, std::size_t rows, bool unfolded,
                  std::initializer_list<std::string_view> columns) {
    add("<details{}><summary><h2>{} ({})</h2></summary><table><tr><th>{}</th></tr>",
        unfolded || rows <= max_unfolded_rows ? " open" : "", title, rows,
        fmt::join(columns, "</th><th>"));
  }

  void close_table() { add("</table></details>"); }

  void add_kernels() {
    open_table("Kernels and BLAS calls", kernels_.size(), /*unfolded=*/true,
               {"Name", "Kind", "Uses", "What it computes, at its first use", "Steps"});
    for (const std::vector<std::size_t>& steps : kernels_) {
      std::vector<std::string> links;
      for (const std::size_t step :
           std::span(steps).first(std::min(steps.size(), max_linked_steps))) {
        links.push_back(fmt::format(R"(<a href="#step{0}">{0}</a>)", step));
      }
      const Step& first = plan_.steps[steps[0]];
      add("<tr>{}<td>{}</td><td>{}</td><td><pre>{}</pre></td><td>{}{}</td></tr>",
          kernel_label(steps[0]), escaped(first.kind), steps.size(), operations_text(first),
          fmt::join(links, ", "), steps.size() > links.size() ? ", &hellip;" : "");
    }
    close_table();
  }

  void add_buffers(std::string_view title, const std::vector<const Buffer*>& buffers) {
    if (buffers.empty()) {
      return;
    }
    open_table(title, buffers.size(), /*unfolded=*/false,
               {"Name", "Type", "Size", "Place", "Held during", "Line"});
    for (const Buffer* buffer : buffers) {
      add(R"(<tr id="buffer{}"><td><code>%{}</code></td><td><code>{}</code></td>)"
          "<td>{}</td><td>{}{}</td><td>{}</td><td>{}</td></tr>",
          buffer - plan_.buffers.data(), escaped(buffer->name), escaped(buffer->type),
          size_text(*buffer), place_names[static_cast<std::size_t>(buffer->place)],
          buffer->place == Place::arena ? fmt::format(" + {}", buffer->offset) : "",
          lifetime_text(*buffer), buffer->line);
    }
    close_table();
  }

  void add_steps() {
    open_table("Steps", plan_.steps.size(), /*unfolded=*/false,
               {"Step", "Runs", "What it computes", "Nesting", "Line"});
    for (std::size_t number = 0; number < plan_.steps.size(); ++number) {
      const Step& step = plan_.steps[number];
      add(R"(<tr id="step{0}"><td>{0}</td>{1}<td><pre>{2}</pre></td><td>{3}</td><td>{4}</td></tr>)",
          number, kernel_label(number), operations_text(step), step.depth, step.line);
    }
    close_table();
  }

  const Explanation& plan_;
  std::vector<std::vector<std::size_t>> kernels_;  // the steps of each, in order of first use
  std::vector<std::size_t> kernel_of_step_;
  std::vector<const Buffer*> in_arena_;
  std::vector<const Buffer*> elsewhere_;
  std::int64_t duration_ = 1;
  std::string html_;
};

}  // namespace

std::string explanation_page(const Explanation& explanation, const std::string& file_name) {
  return Page(explanation).write(file_name);
}

}  // namespace hostjit::cli
